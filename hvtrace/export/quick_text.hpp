// Printing the commonest values straight into a buffer.
#pragma once

#include <charconv>

#include "base/byte_buffer.hpp"
#include "record/record.hpp"

namespace hvtrace {

template <class Integer>
requires std::same_as<Integer, int64_t> || std::same_as<Integer, uint64_t> ByteBuffer& operator<<(
    ByteBuffer& out, Integer number) {
  constexpr size_t kMaxDigits = 20;
  char* const at = out.room(kMaxDigits);
  // Division is quicker in 32 bits.
  const auto low = static_cast<uint32_t>(number);
  out.end_at(low == number ? std::to_chars(at, at + kMaxDigits, low).ptr
                           : std::to_chars(at, at + kMaxDigits, number).ptr);
  return out;
}

// With nine decimals.
inline void print_seconds(ByteBuffer& out, Nanos time) {
  if (time < 0ns) out << '-';
  out << std::chrono::abs(time) / 1s;
  // The added second keeps the fraction's zeros, and gives way to the point.
  const size_t point = out.size();
  out << (1s + std::chrono::abs(time) % 1s).count();
  out.data()[point] = '.';
}

constexpr Word in_each_byte(uint8_t byte) { return Word{byte} * 0x0101010101010101; }

// Prints a string in quotes, unless it has a byte that is not printable ASCII or that needs an escape. The
// string is from a payload's tail, and so can be read in whole words.
inline bool print_if_plain(ByteBuffer& out, std::string_view text) {
  char* const at = out.room(text.size() + 2 * sizeof(Word));
  Word unfit = 0;  // In the top bit of each byte. A carry or a borrow comes only from a byte that is unfit.
  for (size_t done = 0; done < text.size(); done += sizeof(Word)) {
    Word word = 0;
    std::memcpy(&word, text.data() + done, sizeof word);
    std::memcpy(at + 1 + done, &word, sizeof word);
    const auto equals = [word](uint8_t byte) { return (word ^ in_each_byte(byte)) - in_each_byte(1); };
    const size_t padding = sizeof word - std::min(sizeof word, text.size() - done);
    unfit |= (word | (word + in_each_byte(1)) | (word - in_each_byte(' ')) | equals('"') | equals('\\'))
             << 8 * padding;
  }
  if ((unfit & in_each_byte(0x80)) != 0) return false;
  at[0] = at[1 + text.size()] = '"';
  out.end_at(at + text.size() + 2);
  return true;
}

}  // namespace hvtrace
