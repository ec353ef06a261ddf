// Tells whose pages the kernel's writeback threads write. The kernel charges them to whoever first dirtied
// their file.
#pragma once

#include <map>
#include <unordered_map>

#include "model/event_roles.hpp"

namespace hvtrace {

// For one machine, over a whole trace, in bounded memory.
class PageOwners {
 public:
  void update(const Event& event, const EventRole& role);
  // A file may have been dirty since before the trace. Its owner is then taken to be the thread that the
  // kernel was holding back for dirtying too much. kNoTid if there was none.
  Tid owner(uint64_t inode, Nanos time) const;

 private:
  std::unordered_map<uint64_t, Tid> dirtied_by_;  // By inode.
  std::map<Nanos, Tid> held_back_;
};

}  // namespace hvtrace
