// Memory that sources share.
#pragma once

#include <cstddef>

namespace hvtrace {

// A source may hold eight times what is free. So one alone gets most of it, the greedy get equal parts, and
// some is always left for one that holds little.
class Budget {
 public:
  explicit Budget(size_t limit) : limit_(limit) {}

  // `own` is what the source holds. False, and nothing changes, if it may not have `more`.
  bool take(size_t& own, size_t more) {
    if (more > limit_ - used_ || own + more > 8 * (limit_ - used_ - more)) return false;
    own += more;
    used_ += more;
    return true;
  }
  void give_back(size_t& own, size_t bytes) {
    own -= bytes;
    used_ -= bytes;
  }
  size_t used() const { return used_; }

 private:
  size_t limit_;
  size_t used_ = 0;
};

}  // namespace hvtrace
