// Printing the commonest values straight into a buffer.
#pragma once

#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <string>
#include <string_view>

#include "base/byte_buffer.hpp"
#include "record/record.hpp"

namespace hvtrace {

// A text that is printed many times. A short one is printed by a copy of fixed size, which needs no call.
class Snippet {
 public:
  static constexpr size_t kShortBytes = 32;

  Snippet() = default;
  explicit Snippet(std::string_view text) : size_(text.size()) {
    if (size_ > kShortBytes) {
      long_ = text;
    } else {
      text.copy(short_.data(), size_);
    }
  }

 private:
  friend class LinePrinter;

  std::array<char, kShortBytes> short_{};
  size_t size_ = 0;
  std::string long_;
};

// "0000" to "9999", each as the four bytes of a number.
inline constexpr auto kFourDigits = [] {
  std::array<uint32_t, 10'000> all{};
  for (uint32_t i = 0; i < all.size(); ++i) {
    all[i] = 0x30303030 + (i / 1000 | i / 100 % 10 << 8 | i / 10 % 10 << 16 | i % 10 << 24);
  }
  return all;
}();

// Appends pieces to a buffer without a check for room before each. It is told the most that will be printed:
// a count of pieces, and the bytes of the strings that go through quoted_if_plain(). All of it is inlined, so
// that its position stays in a register. The buffer takes nothing else until done() is called.
class LinePrinter {
 public:
  LinePrinter(ByteBuffer& out, size_t max_pieces, size_t string_bytes)
      : out_(out), room_(max_pieces * Snippet::kShortBytes + string_bytes), at_(out.room(room_)) {}

  void done() { out_.end_at(at_); }

  [[gnu::always_inline]] LinePrinter& operator<<(char byte) {
    *at_++ = byte;
    return *this;
  }

  template <size_t Size>
  [[gnu::always_inline]] LinePrinter& operator<<(const char (&literal)[Size]) {  // NOLINT(*-avoid-c-arrays)
    static_assert(Size <= Snippet::kShortBytes);
    std::memcpy(at_, literal, Size - 1);
    at_ += Size - 1;
    return *this;
  }

  [[gnu::always_inline]] LinePrinter& operator<<(const Snippet& snippet) {
    const size_t size = snippet.size_;
    if (size > Snippet::kShortBytes) [[unlikely]]
      return any_text(snippet.long_);
    std::memcpy(at_, snippet.short_.data(), Snippet::kShortBytes);
    at_ += size;
    return *this;
  }

  [[gnu::always_inline]] LinePrinter& operator<<(uint64_t number) {
    if (number < 10'000) {
      without_leading_zeros(kFourDigits[number]);
    } else if (number < kEightDigits) {
      without_leading_zeros(eight_digits(number));
    } else if (number < kEightDigits * kEightDigits) {
      without_leading_zeros(eight_digits(number / kEightDigits));
      store(eight_digits(number % kEightDigits), 8);
    } else {
      at_ = std::to_chars(at_, at_ + Snippet::kShortBytes, number).ptr;
    }
    return *this;
  }

  [[gnu::always_inline]] LinePrinter& operator<<(int64_t number) {
    auto size = static_cast<uint64_t>(number);
    if (number < 0) [[unlikely]] {
      *at_++ = '-';
      size = -size;
    }
    return *this << size;
  }

  // With nine decimals.
  [[gnu::always_inline]] void seconds(Nanos time) {
    constexpr uint64_t kSecond = 1'000'000'000;
    if (time < 0ns) *at_++ = '-';
    const auto nanos = static_cast<uint64_t>(std::chrono::abs(time).count());
    *this << nanos / kSecond;
    fraction(Nanos{nanos % kSecond});
  }

  // A point and nine decimals, of a time under a second.
  [[gnu::always_inline]] void fraction(Nanos time) {
    const auto nanos = static_cast<uint64_t>(time.count());
    *this << '.' << static_cast<char>('0' + nanos / kEightDigits);
    store(eight_digits(nanos % kEightDigits), 8);
  }

  // Of any length: it makes its own room.
  [[gnu::always_inline]] LinePrinter& any_text(std::string_view text) {
    at_ = append(out_, at_, text, room_);
    return *this;
  }

  // Prints a string in quotes, unless it has a byte that is not printable ASCII or that needs an escape. The
  // string is from a payload's tail, and so can be read in whole words.
  [[gnu::always_inline]] bool quoted_if_plain(const Word* text, size_t bytes) {
    Word unfit = 0;
    size_t done = 0;
    for (; bytes - done > sizeof(Word); done += sizeof(Word)) unfit |= copy_word(text, done);
    if (bytes > 0) unfit |= copy_word(text, done) << 8 * (sizeof(Word) - (bytes - done));
    if ((unfit & in_each_byte(0x80)) != 0) return false;
    at_[0] = '"';
    at_[1 + bytes] = '"';
    at_ += bytes + 2;
    return true;
  }

 private:
  static constexpr uint64_t kEightDigits = 100'000'000;

  static constexpr Word in_each_byte(uint8_t byte) { return Word{byte} * 0x0101010101010101; }

  static uint64_t eight_digits(uint64_t number) {
    const auto narrow = static_cast<uint32_t>(number);
    return kFourDigits[narrow / 10'000] | uint64_t{kFourDigits[narrow % 10'000]} << 32;
  }

  [[gnu::noinline]] static char* append(ByteBuffer& out, char* at, std::string_view text, size_t room) {
    out.end_at(at);
    return (out << text).room(room);
  }

  // Copies one word of a string to its place behind the opening quote. Returns the word's unfit bytes, in the
  // top bit of each. A carry or a borrow comes only from a byte that is unfit itself.
  [[gnu::always_inline]] Word copy_word(const Word* text, size_t offset) {
    const Word word = text[offset / sizeof(Word)];
    std::memcpy(at_ + 1 + offset, &word, sizeof word);
    const auto equals = [word](uint8_t byte) { return (word ^ in_each_byte(byte)) - in_each_byte(1); };
    return word | (word + in_each_byte(1)) | (word - in_each_byte(' ')) | equals('"') | equals('\\');
  }

  [[gnu::always_inline]] void store(uint64_t digits, size_t count) {
    std::memcpy(at_, &digits, sizeof digits);
    at_ += count;
  }

  // The last digit always stays.
  template <class Digits>
  [[gnu::always_inline]] void without_leading_zeros(Digits digits) {
    constexpr Digits kLast = Digits{1} << 8 * (sizeof(Digits) - 1);
    const auto zeros = static_cast<size_t>(std::countr_zero<Digits>(
                           (digits & static_cast<Digits>(in_each_byte(0x0f))) | kLast)) /
                       8;
    store(digits >> 8 * zeros, sizeof(Digits) - zeros);
  }

  ByteBuffer& out_;
  size_t room_;
  char* at_;
};

}  // namespace hvtrace
