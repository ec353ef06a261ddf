// The names and processes of this machine's threads: from /proc, then from the kernel's own events, which
// also catch threads that are gone before anyone could look.
#pragma once

#include <array>
#include <unordered_map>
#include <utility>

#include "record/definitions.hpp"

namespace hvtrace {

// CPUs are read one after another, so a thread's rename can be met before its creation: the later time wins.
//
// It keeps two generations of threads. One that is not met for a whole generation is forgotten; if it is
// still alive, it is news again when it next runs.
class ThreadTable {
 public:
  static constexpr size_t kGeneration = 16'384;

  void scan_all();

  // A thread appeared in an event. Returns its process, or kNoPid.
  Pid seen(Tid tid) {
    if (recent(tid).tid != tid) [[unlikely]]
      recent(tid) = {tid, find(tid).thread.pid};
    return recent(tid).pid;
  }
  void created(Ticks when, Tid tid, Tid creator, bool same_process, std::string_view name);
  void renamed(Ticks when, Tid tid, std::string_view name);

  // What has changed since the last call.
  std::vector<ThreadName> take_news() { return std::exchange(news_, {}); }
  size_t size() const { return young_.size() + old_.size(); }

 private:
  struct Known {
    ThreadName thread;
    Ticks named_at{};
  };

  struct Recent {
    Tid tid = kNoTid;
    Pid pid = kNoPid;
  };

  Recent& recent(Tid tid) { return recent_[static_cast<uint32_t>(tid) % recent_.size()]; }
  // Both are valid until the next call. The second asks /proc about a thread that is not known.
  Known& entry(Tid tid, bool& is_new);
  Known& find(Tid tid);

  std::unordered_map<Tid, Known> young_;
  std::unordered_map<Tid, Known> old_;
  std::vector<ThreadName> news_;
  std::array<Recent, 256> recent_{};  // Some of young_, which spares most events a look-up there.
};

}  // namespace hvtrace
