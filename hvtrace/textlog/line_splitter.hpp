// Cuts a byte stream into lines, in bounded memory.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace hvtrace::textlog {

// A line ends at LF, CR or both. Empty lines and NUL bytes are dropped, and a line's bytes past
// kMaxLineBytes too.
class LineSplitter {
 public:
  static constexpr size_t kMaxLineBytes = 16384;
  // The line is valid only during the call.
  using OnLine = std::function<void(std::string_view line)>;

  void feed(std::string_view bytes, const OnLine& on_line);
  // The stream has ended: gives a last line that has no line end.
  void finish(const OnLine& on_line);

 private:
  std::string line_;
};

}  // namespace hvtrace::textlog
