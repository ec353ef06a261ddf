// Samples as wire::Samples, in which each stack's text is sent once and then has a number.
#pragma once

#include <unordered_map>

#include "wire/messages.hpp"

namespace hvtrace {

// Both sides keep the stacks in this much memory. When it is full, the sender begins again from number 0.
inline constexpr size_t kLinkStackBytes = size_t{4} << 20;
// So that a message, and the records that it stands for, stay below the size of a frame.
inline constexpr size_t kSamplesInAMessage = 128;

class SampleEncoder {
 public:
  // `heading` gives the source, the lane and the period. A lane's samples come together.
  void add(const wire::Samples& heading, Ticks ticks, Tid tid, const std::string& stack);
  void add_lost(const wire::Samples& heading, uint64_t count);
  // They must all be delivered, in this order.
  std::vector<wire::Samples> take() { return std::exchange(messages_, {}); }

 private:
  wire::Samples& message_for(const wire::Samples& heading);

  std::unordered_map<std::string, uint32_t> numbers_;
  size_t bytes_ = 0;
  std::vector<wire::Samples> messages_;
};

// For one machine's messages, which are untrusted.
class SampleDecoder {
 public:
  // A few bytes can stand for a long stack, so samples beyond this many bytes of records in a second count as
  // lost.
  explicit SampleDecoder(size_t bytes_per_second) : bytes_per_second_(bytes_per_second) {}

  // Throws ProtocolError.
  wire::Records decode(wire::Samples& samples, Nanos now);

 private:
  size_t bytes_per_second_;
  std::vector<std::string> stacks_;
  size_t bytes_ = 0;
  Nanos second_began_ = -kNever;
  size_t bytes_this_second_ = 0;
};

}  // namespace hvtrace
