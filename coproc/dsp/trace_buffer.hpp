// Finds the new text in successive readings of a remoteproc trace buffer, which has no write position.
#pragma once

#include <string>

namespace hvtrace::dsp {

// A buffer grows until it is full. Then its writer either starts again, with a NUL after its newest byte, so
// that the text is shorter; or it overwrites the oldest bytes in a circle, so that the text keeps its length
// and the new part is what has changed. Text that is overwritten between two readings leaves no sign.
class TraceBuffer {
 public:
  explicit TraceBuffer(const std::string& contents) : taken_(contents), previous_(contents) {}

  // `contents` is the text up to the first NUL.
  std::string news(const std::string& contents);

 private:
  std::string overwritten(const std::string& contents);

  std::string taken_;     // The buffer, as far as it has been given out.
  std::string previous_;  // The last reading.
  // Where the writer of a circle goes on. Unknown if the buffer was full when it was first read.
  size_t position_ = std::string::npos;
};

}  // namespace hvtrace::dsp
