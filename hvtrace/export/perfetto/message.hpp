// Writes a Protocol Buffers message.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <protozero/types.hpp>
#include <protozero/varint.hpp>

#include "base/byte_buffer.hpp"

namespace hvtrace::perfetto {

using Tag = protozero::pbf_tag_type;

// The place where a message and all its parts are being written. The buffer takes nothing else, and does not
// show the new bytes, until the cursor is destroyed. Where a function that is flattened has it as a local
// variable, it stays in registers; the buffer's own end would be loaded again after every byte.
class Cursor {
 public:
  explicit Cursor(ByteBuffer& out)
      : out_(out), at_(out.room(0)), base_(out.data()), limit_(base_ + out.capacity()) {}
  Cursor(const Cursor&) = delete;
  Cursor& operator=(const Cursor&) = delete;
  ~Cursor() { out_.end_at(at_); }

 private:
  friend class Message;

  void reserve(size_t bytes) {
    if (bytes <= static_cast<size_t>(limit_ - at_)) [[likely]]
      return;
    at_ = grow(out_, at_, bytes);
    base_ = out_.data();
    limit_ = base_ + out_.capacity();
  }

  [[gnu::noinline]] static char* grow(ByteBuffer& out, char* at, size_t bytes) {
    out.end_at(at);
    return out.room(bytes);
  }

  // It may write a few bytes past the number's end.
  void put_varint(uint64_t value) {
    if (value < 0x80) {
      *at_++ = static_cast<char>(value);
    } else if (value < 0x4000) {
      const auto bytes = static_cast<uint16_t>(value + (value & 0x3f80) + 0x80);
      std::memcpy(at_, &bytes, sizeof bytes);
      at_ += sizeof bytes;
    } else if (value >> 56 == 0) {
      // Spreads the value to seven bits a byte, by halves, then quarters, then eighths.
      const auto last = static_cast<size_t>(std::bit_width(value) - 1) * 37 >> 8;  // Divides by 7.
      value = (value & 0xfffffff) | (value & 0xfffffff0000000) << 4;
      value = (value & 0x3fff00003fff) | (value & 0xfffc0000fffc000) << 2;
      value += value & 0x3f803f803f803f80;
      value |= 0x80808080808080 >> (56 - 8 * last);
      std::memcpy(at_, &value, sizeof value);
      at_ += last + 1;
    } else {
      at_ = put_long_varint(at_, value);
    }
  }

  [[gnu::noinline]] static char* put_long_varint(char* at, uint64_t value) {
    return at + protozero::add_varint_to_buffer(at, value);
  }

  ByteBuffer& out_;
  char* at_;
  char* base_;
  char* limit_;
};

// Nearly every message here is under 128 bytes, so one byte is left for its length. protozero's own writer
// leaves five and then moves the message, which made up much of an export's time.
class Message {
 public:
  // A field at the cursor, or of `parent`. Neither takes another until this one is destroyed.
  Message(Cursor& cursor, Tag tag) : cursor_(cursor) {
    add_number(tag, WireType::length_delimited, 0);
    start_ = static_cast<size_t>(cursor_.at_ - cursor_.base_);
  }
  Message(Message& parent, Tag tag) : Message(parent.cursor_, tag) {}
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;

  ~Message() {
    const size_t length = static_cast<size_t>(cursor_.at_ - cursor_.base_) - start_;
    if (length < 0x80) [[likely]] {
      cursor_.base_[start_ - 1] = static_cast<char>(length);
    } else {
      cursor_.reserve(kMaxFieldBytes);
      cursor_.at_ = set_long_length(cursor_.base_ + start_, length);
    }
  }

  // Also for bools and enums. A negative number takes all 64 bits, whatever the field's width.
  template <class Integer>
  void add_integer(Tag tag, Integer value) {
    add_number(tag, WireType::varint, static_cast<uint64_t>(value));
  }
  void add_fixed64(Tag tag, uint64_t value) {
    add_key(tag, WireType::fixed64);
    std::memcpy(cursor_.at_, &value, sizeof value);
    cursor_.at_ += sizeof value;
  }
  void add_double(Tag tag, double value) { add_fixed64(tag, std::bit_cast<uint64_t>(value)); }

  // A string, or a message that is already encoded.
  void add_bytes(Tag tag, std::string_view bytes) {
    add_number(tag, WireType::length_delimited, bytes.size());
    add_fields(bytes);
  }

  // Fields that are already encoded.
  void add_fields(std::string_view bytes) {
    cursor_.reserve(bytes.size());
    cursor_.at_ = std::copy(bytes.begin(), bytes.end(), cursor_.at_);
  }

  // Adds a short string that can be read in whole words, as those of a payload can. False, with nothing
  // added, if it is long or is not ASCII. Padding that is not zero may also give false.
  bool add_if_short_ascii(Tag tag, const uint64_t* text, size_t bytes) {
    if (bytes >= 0x80) return false;
    cursor_.reserve(kMaxFieldBytes + 0x80);
    char* const field = cursor_.at_;
    add_number(tag, WireType::length_delimited, bytes);
    uint64_t all = 0;
    for (size_t done = 0; done < bytes; done += sizeof all) {
      const uint64_t word = *text++;
      std::memcpy(cursor_.at_ + done, &word, sizeof word);
      all |= word;
    }
    const bool ascii = (all & 0x8080808080808080) == 0;
    cursor_.at_ = ascii ? cursor_.at_ + bytes : field;
    return ascii;
  }

 private:
  using WireType = protozero::pbf_wire_type;
  static constexpr size_t kMaxFieldBytes = 2 * size_t{protozero::max_varint_length};

  // Also makes room for a number after it.
  void add_key(Tag tag, WireType type) {
    cursor_.reserve(kMaxFieldBytes);
    cursor_.put_varint(tag << 3 | static_cast<uint32_t>(type));
  }
  void add_number(Tag tag, WireType type, uint64_t value) {
    add_key(tag, type);
    cursor_.put_varint(value);
  }

  // Moves the content to make room for its length, and returns its new end.
  [[gnu::noinline]] static char* set_long_length(char* content, size_t length) {
    char* const moved = content + protozero::length_of_varint(length) - 1;
    std::memmove(moved, content, length);
    protozero::add_varint_to_buffer(content - 1, length);
    return moved + length;
  }

  Cursor& cursor_;
  size_t start_ = 0;  // Of the content, after the length.
};

}  // namespace hvtrace::perfetto
