#include "trace_buffer.hpp"

#include <algorithm>
#include <utility>

namespace hvtrace::dsp {
namespace {

// The start of the line with the first change after the longest stretch that has none, in a circle.
size_t start_of_change(const std::string& before, const std::string& now) {
  size_t start = 0;
  size_t longest = 0;
  for (size_t i = 0, same = 0; i < 2 * now.size(); ++i) {
    const size_t at = i % now.size();
    if (before[at] == now[at]) {
      ++same;
    } else if (const size_t stretch = std::exchange(same, 0); stretch > longest) {
      longest = stretch;
      start = at;
    }
  }
  for (size_t steps = 0; steps < now.size() && now[(start + now.size() - 1) % now.size()] != '\n'; ++steps) {
    start = (start + now.size() - 1) % now.size();
  }
  return start;
}

}  // namespace

std::string TraceBuffer::overwritten(const std::string& contents) {
  const size_t size = contents.size();
  if (position_ == std::string::npos) position_ = start_of_change(taken_, contents);
  std::string text = contents.substr(position_) + contents.substr(0, position_);
  size_t last = size - 1;
  while (text[last] == taken_[(position_ + last) % size]) --last;
  // A new line can end as the old bytes under it did. It may also be half written, until it stops changing.
  const size_t end = contents == previous_ ? text.find('\n', last) : text.rfind('\n', last);
  text.resize(end == std::string::npos ? 0 : end + 1);
  for (const char byte : text) {
    taken_[position_] = byte;
    position_ = (position_ + 1) % size;
  }
  return text;
}

std::string TraceBuffer::news(const std::string& contents) {
  std::string text;
  if (contents.size() == taken_.size()) {
    if (contents != taken_) text = overwritten(contents);
  } else {
    const bool longer = contents.size() > taken_.size();
    const size_t kept = std::min(taken_.size(), contents.size()) / 2;
    if (longer && contents.starts_with(taken_)) {
      text = contents.substr(taken_.size());
      taken_ = contents;
    } else if (longer && contents.compare(kept, taken_.size() - kept, taken_, kept) == 0) {
      // It has filled up and gone round since the last reading. The rest is found in the next one.
      text = contents.substr(taken_.size());
      taken_ += text;
    } else {
      // The line end closes what the earlier text left open.
      text = "\n" + contents;
      taken_ = contents;
    }
    position_ = 0;
  }
  previous_ = contents;
  return text;
}

}  // namespace hvtrace::dsp
