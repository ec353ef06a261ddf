// From the accounts of slices to a list of causes.
#pragma once

#include "why/inquiry.hpp"

namespace hvtrace::why {

// The mean of some slices' accounts.
class Mean {
 public:
  void add(const Account& account);
  // Takes what is usual off one of its accounts, so that only the excess is ranked.
  void allow_for(const Mean& usual, double scale = 1);
  void leave_out(std::initializer_list<Kind> kinds);

  size_t count() const { return count_; }
  Nanos total() const;

  struct Ranked {
    Cause cause;
    bool is_limit = false;
    bool ambiguous = false;
  };
  // The largest first, without those that are too small to matter.
  std::vector<Ranked> causes() const;

 private:
  size_t count_ = 0;
  Tallies sums_;
  std::map<CauseKey, Nanos> allowed_;
};

}  // namespace hvtrace::why
