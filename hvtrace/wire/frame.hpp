// Messages on a byte stream that has no connection boundaries: it may start with another peer's leftovers,
// and a sender may fall silent in the middle of a frame.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "wire/messages.hpp"

namespace hvtrace::wire {

// The largest message is a schema whose fields all have long tables of symbols, or a round of clock samples.
inline constexpr size_t kMaxFrameBytes = size_t{1} << 20;

struct Frame {
  LinkId link{};
  uint64_t number = 0;  // From 1; 0 for a frame that is not numbered.
  std::string_view payload;
};

std::string encode_frame(const Frame& frame);
void append_frame(std::string& bytes, const Frame& frame);

class FrameDecoder {
 public:
  // A frame that has had no end for this long is given up, and the search for a boundary goes on inside it.
  static constexpr Nanos kPatience = 1s;

  void feed(std::string_view bytes);
  // The next whole frame, valid until the next feed().
  std::optional<Frame> next(Nanos now);
  uint64_t skipped_bytes() const { return skipped_; }

 private:
  void skip();

  std::string buffer_;
  size_t start_ = 0;
  uint64_t skipped_ = 0;
  std::optional<Nanos> waiting_since_;
};

uint64_t random_id();

}  // namespace hvtrace::wire
