// What a keeper has had to say, kept for whoever next gives it an order.
#pragma once

#include <string>
#include <vector>

namespace hvtrace::service {

// It keeps the latest that fit in an answer, and gives up plain notes before warnings.
class KeeperNotes {
 public:
  void add(const std::string& text);
  // In order, after a line that counts those that were given up. None is left.
  std::vector<std::string> take();

 private:
  std::vector<std::string> notes_;
  size_t left_out_ = 0;
};

}  // namespace hvtrace::service
