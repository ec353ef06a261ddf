#include "textlog/line_splitter.hpp"

namespace hvtrace::textlog {

void LineSplitter::feed(std::string_view bytes, const OnLine& on_line) {
  for (const char byte : bytes) {
    if (byte == '\n' || byte == '\r') {
      finish(on_line);
    } else if (byte != '\0' && line_.size() < kMaxLineBytes) {
      line_ += byte;
    }
  }
}

void LineSplitter::finish(const OnLine& on_line) {
  if (!line_.empty()) on_line(line_);
  line_.clear();
}

}  // namespace hvtrace::textlog
