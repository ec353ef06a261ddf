// The names and processes of this machine's threads: from /proc, then from the kernel's own events, which
// also catch threads that are gone before anyone could look.
#pragma once

#include <unordered_map>
#include <utility>

#include "record/definitions.hpp"

namespace hvtrace {

// CPUs are read one after another, so a thread's rename can be met before its creation: the later time wins.
class ThreadTable {
 public:
  void scan_all();

  // A thread appeared in an event.
  void seen(Tid tid) {
    if (std::exchange(last_seen_, tid) != tid) find(tid);
  }
  void created(Ticks when, Tid tid, Tid creator, bool same_process, std::string_view name);
  void renamed(Ticks when, Tid tid, std::string_view name);

  // What has changed since the last call.
  std::vector<ThreadName> take_news() { return std::exchange(news_, {}); }

 private:
  struct Known {
    ThreadName thread;
    Ticks named_at{};
  };

  Known& find(Tid tid);

  std::unordered_map<Tid, Known> threads_;
  std::vector<ThreadName> news_;
  Tid last_seen_ = kNoTid;
};

}  // namespace hvtrace
