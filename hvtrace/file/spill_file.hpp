// A temporary file for records that do not fit in memory.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "base/handles.hpp"

namespace hvtrace {

// It is made at the first write, in $TMPDIR or /var/tmp, and has no name. Failures throw Error.
class SpillFile {
 public:
  // An error starts with `failure`, as in "cannot be sorted", and goes on with the folder.
  explicit SpillFile(std::string failure) : failure_(std::move(failure)) {}

  void append(std::string_view bytes);
  // Moves `offset` past what it has read.
  void read(uint64_t& offset, void* into, size_t bytes) const;
  uint64_t size() const { return size_; }
  // Gives its space back.
  void clear();
  [[noreturn]] void fail() const;

 private:
  std::string failure_;
  Fd file_;
  uint64_t size_ = 0;
};

}  // namespace hvtrace
