// How a schema's records go into Perfetto's own message for their tracepoint.
#pragma once

#include <vector>

#include "export/perfetto/message.hpp"
#include "model/event_roles.hpp"

namespace hvtrace::perfetto {

struct NativeField {
  // The start of its text, in a record of a schema with so many fields.
  const Word* text_in(const Word* slots, size_t field_count) const {
    const Word* text = slots + field_count;
    for (uint64_t mask = tails_before; mask != 0; mask &= mask - 1)
      text += words_for(slots[std::countr_zero(mask)]);
    return text;
  }

  Tag tag;
  FieldType type;
  size_t index;           // In the schema.
  uint64_t tails_before;  // A bit for each field whose text lies before this one's.
  bool is_symbol;         // A function's name, which is written as an interned id.
};

struct NativeEvent {
  // `has_raw_calls`: the trace has raw_syscalls, so another event of the same call would draw it twice.
  NativeEvent(const Schema& schema, bool has_raw_calls);

  std::string_view text_of(const Event& event, const NativeField& field) const {
    return {reinterpret_cast<const char*>(field.text_in(event.payload, field_count)),
            event.payload[field.index]};
  }

  EventRole role;
  size_t field_count;
  Tag payload = 0;                    // 0 if it is written as a generic event.
  std::vector<NativeField> fields{};  // In the order of their tags.
};

}  // namespace hvtrace::perfetto
