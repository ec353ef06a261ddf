// Writes a Protocol Buffers message.
#pragma once

#include <bit>
#include <cstring>
#include <protozero/types.hpp>
#include <protozero/varint.hpp>

#include "base/byte_buffer.hpp"

namespace hvtrace::perfetto {

using Tag = protozero::pbf_tag_type;

// Nearly every message here is under 128 bytes, so one byte is left for its length. protozero's own writer
// leaves five and then moves the message, which made up much of an export's time.
class Message {
 public:
  explicit Message(ByteBuffer& out) : out_(out) {}
  // A field of `parent`, which takes no other until this one is destroyed.
  Message(Message& parent, Tag tag) : out_(parent.out_) {
    add_number(tag, WireType::length_delimited, 0);
    start_ = out_.size();
  }
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;
  ~Message() {
    if (start_ == 0) return;
    const size_t length = out_.size() - start_;
    if (length >= 0x80) widen_length(length);
    protozero::add_varint_to_buffer(out_.data() + start_ - 1, length);
  }

  // Also for bools and enums. A negative number takes all 64 bits, whatever the field's width.
  template <class Integer>
  void add_integer(Tag tag, Integer value) {
    add_number(tag, WireType::varint, static_cast<uint64_t>(value));
  }
  void add_fixed64(Tag tag, uint64_t value) {
    char* const at = put_key(out_.room(kMaxFieldBytes), tag, WireType::fixed64);
    std::memcpy(at, &value, sizeof value);
    out_.end_at(at + sizeof value);
  }
  void add_double(Tag tag, double value) { add_fixed64(tag, std::bit_cast<uint64_t>(value)); }
  // A string, or a message that is already encoded.
  void add_bytes(Tag tag, std::string_view bytes) {
    add_number(tag, WireType::length_delimited, bytes.size());
    out_ << bytes;
  }

 private:
  using WireType = protozero::pbf_wire_type;
  static constexpr size_t kMaxFieldBytes = 2 * size_t{protozero::max_varint_length};

  static char* put(char* at, uint64_t value) { return at + protozero::add_varint_to_buffer(at, value); }
  static char* put_key(char* at, Tag tag, WireType type) {
    return put(at, tag << 3 | static_cast<uint32_t>(type));
  }
  [[gnu::always_inline]] void add_number(Tag tag, WireType type, uint64_t value) {
    out_.end_at(put(put_key(out_.room(kMaxFieldBytes), tag, type), value));
  }
  void widen_length(size_t length) {
    const auto more = static_cast<size_t>(protozero::length_of_varint(length)) - 1;
    char* const end = out_.room(more);
    std::memmove(end - length + more, end - length, length);
    out_.end_at(end + more);
  }

  ByteBuffer& out_;
  size_t start_ = 0;  // Of the content, after the length. 0 if this is no field.
};

}  // namespace hvtrace::perfetto
