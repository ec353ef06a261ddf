// Perfetto's packet stream. The field numbers are those of its public schema.
#pragma once

#include <string>

#include "base/text.hpp"
#include "export/perfetto/message.hpp"
#include "record/event.hpp"

namespace hvtrace::perfetto {

namespace packet {
enum : Tag {
  kFtraceEvents = 1,
  kProcessTree = 2,
  kClockSnapshot = 6,
  kTimestamp = 8,
  kSequenceId = 10,
  kTrackEvent = 11,
  kInternedData = 12,
  kSequenceFlags = 13,
  kSystemInfo = 45,
  kTrackDescriptor = 60,
  kMachineId = 98,
};
}  // namespace packet

// Perfetto refuses negative times.
inline uint64_t timestamp_of(Nanos time) { return static_cast<uint64_t>(std::max(time, 0ns).count()); }

inline void add_text(Message& message, Tag tag, std::string_view bytes) {
  const bool ascii = std::all_of(bytes.begin(), bytes.end(), [](char byte) { return (byte & 0x80) == 0; });
  if (ascii) return message.add_bytes(tag, bytes);
  message.add_bytes(tag, valid_utf8(bytes));
}

// A string, or bytes in hexadecimal.
inline void add_text(Message& message, Tag tag, const Event& event, const Schema& schema, size_t field) {
  const std::string_view bytes = event.text(schema, field);
  if (schema.fields[field].type == FieldType::kBytes) return message.add_bytes(tag, to_hex(bytes));
  // A payload can be read in whole words. Odd padding only takes the longer way.
  Word all = 0;
  for (const Word word : std::span(reinterpret_cast<const Word*>(bytes.data()), words_for(bytes.size())))
    all |= word;
  if ((all & 0x8080808080808080) == 0) return message.add_bytes(tag, bytes);
  add_text(message, tag, bytes);
}

class Packets {
 public:
  // Each machine has one sequence. `fill` adds the payload.
  template <class Fill>
  void add(MachineId machine, Fill fill) {
    Message trace(bytes_);
    Message body(trace, 1);
    body.add_integer(packet::kSequenceId, raw(machine) + 1);
    if (machine != kHostMachine) body.add_integer(packet::kMachineId, raw(machine));
    fill(body);
  }

  ByteBuffer& bytes() { return bytes_; }

 private:
  ByteBuffer bytes_;
};

}  // namespace hvtrace::perfetto
