// Walks a Protocol Buffers message from a file, in which any field may have any wire type.
#pragma once

#include <protozero/pbf_reader.hpp>
#include <string_view>

namespace hvtrace::import::perfetto {

// One packet or event cannot be read. The rest of the file still can.
struct BadMessage {
  const char* why;
};

// A number has no bytes, and bytes have the number 0.
struct MessageField {
  uint32_t tag = 0;
  uint64_t number = 0;
  std::string_view bytes{};
  bool has_bytes = false;

  int64_t integer() const { return static_cast<int64_t>(number); }
  int32_t id() const { return static_cast<int32_t>(number); }
};

// Throws BadMessage if the message is malformed.
template <class Visit>
void for_each_field(std::string_view message, Visit visit) {
  using WireType = protozero::pbf_wire_type;
  for (protozero::pbf_reader reader(message.data(), message.size()); true;) {
    MessageField field;
    try {
      if (!reader.next()) return;
      field.tag = reader.tag();
      field.has_bytes = reader.wire_type() == WireType::length_delimited;
      if (field.has_bytes) {
        const protozero::data_view view = reader.get_view();
        field.bytes = {view.data(), view.size()};
      } else {
        field.number = reader.wire_type() == WireType::varint    ? reader.get_uint64()
                       : reader.wire_type() == WireType::fixed64 ? reader.get_fixed64()
                                                                 : reader.get_fixed32();
      }
    } catch (const protozero::exception&) {
      throw BadMessage{"the packet is damaged"};
    }
    visit(field);
  }
}

// The last field with this tag. If there is none, the result's tag is 0.
inline MessageField field_of(std::string_view message, uint32_t tag) {
  MessageField found;
  for_each_field(message, [&](const MessageField& field) {
    if (field.tag == tag) found = field;
  });
  return found;
}

// The values of a repeated field of varints, packed or not.
template <class Visit>
void for_each_number(const MessageField& field, Visit visit) {
  if (!field.has_bytes) return visit(field.number);
  const char* const end = field.bytes.data() + field.bytes.size();
  for (const char* next = field.bytes.data(); next != end;) {
    uint64_t number = 0;
    try {
      number = protozero::decode_varint(&next, end);
    } catch (const protozero::exception&) {
      throw BadMessage{"the packet is damaged"};
    }
    visit(number);
  }
}

}  // namespace hvtrace::import::perfetto
