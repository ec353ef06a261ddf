// The names, processes, parents and cgroups of this machine's threads: from /proc, then from the kernel's own
// events, which cost less and also catch threads that are gone before anyone could look.
#pragma once

#include <array>
#include <deque>
#include <unordered_map>
#include <utility>

#include "record/definitions.hpp"
#include "record/record.hpp"

namespace hvtrace {

// CPUs are read one after another, so a thread's rename or move can be met before its creation: the later
// time wins. A creation can likewise be met before its creator's own creation or move. The latest creations
// are therefore kept, and what those threads inherited is put right.
//
// It keeps two generations of threads. One that is not met for a whole generation is forgotten; if it is
// still alive, it is news again when it next runs.
class ThreadTable {
 public:
  static constexpr size_t kGeneration = 16'384;

  // Whether learn() has a use for the tracepoint "category:name".
  static bool follows(std::string_view event);

  void scan_all();

  // A thread appeared in an event. Returns its process, or kNoPid.
  Pid seen(Tid tid) {
    if (recent(tid).tid != tid) [[unlikely]]
      recent(tid) = {tid, find(tid).thread.pid};
    return recent(tid).pid;
  }
  // An event that it follows, which the thread `running` wrote.
  void learn(const Schema& schema, std::span<const Value> values, Ticks when, Tid running);
  void created(Ticks when, Tid tid, Tid creator, uint64_t clone_flags, std::string_view name);
  void renamed(Ticks when, Tid tid, std::string_view name);
  // To `cgroup` in the hierarchy of that number. If it leads a process, its other threads may have moved too.
  void moved(Ticks when, Tid tid, uint32_t hierarchy, std::string_view cgroup);

  // What has changed since the last call.
  std::vector<ThreadName> take_news() { return std::exchange(news_, {}); }
  size_t size() const { return young_.size() + old_.size(); }

 private:
  struct Known {
    ThreadName thread;
    Ticks named_at{};
    Ticks moved_at{};
    Ticks read_at{};  // When all names of its process were last read from /proc.
  };
  struct Creation {
    Ticks when;
    Tid tid;
    Tid creator;
    uint64_t clone_flags;
  };
  struct Recent {
    Tid tid = kNoTid;
    Pid pid = kNoPid;
  };

  Recent& recent(Tid tid) { return recent_[static_cast<uint32_t>(tid) % recent_.size()]; }
  // Both are valid until the next call. The second asks /proc about a thread that is not known.
  Known& entry(Tid tid, bool& is_new);
  Known& find(Tid tid);
  // Gives whether that changed the thread.
  bool inherit(const Creation& creation);
  void pass_down(Tid creator, Ticks since);
  // The event says only that `running` renamed itself or another thread of its process.
  void renamed_one(Ticks when, Tid running, std::string_view before, std::string_view after);
  void read_names(Pid process);
  void place(Ticks when, Tid tid, std::string_view cgroup);

  std::unordered_map<Tid, Known> young_;
  std::unordered_map<Tid, Known> old_;
  std::deque<Creation> creations_;
  std::vector<ThreadName> news_;
  std::array<Recent, 256> recent_{};  // Some of young_, which spares most events a look-up there.
};

}  // namespace hvtrace
