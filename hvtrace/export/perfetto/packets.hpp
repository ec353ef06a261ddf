// Perfetto's packet stream. The field numbers are those of its public schema.
#pragma once

#include <set>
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
  kPerfSample = 66,
  kMachineId = 98,
};
}  // namespace packet

inline void add_text(Message& message, Tag tag, std::string_view bytes) {
  const bool ascii = std::all_of(bytes.begin(), bytes.end(), [](char byte) { return (byte & 0x80) == 0; });
  if (ascii) return message.add_bytes(tag, bytes);
  message.add_bytes(tag, valid_utf8(bytes));
}

[[gnu::noinline]] inline std::string readable_text(std::string_view bytes, FieldType type) {
  return type == FieldType::kBytes ? to_hex(bytes) : valid_utf8(bytes);
}

// A text from a payload's tail: a string, or bytes in hexadecimal.
inline void add_text(Message& message, Tag tag, FieldType type, const Word* text, size_t bytes) {
  if (type == FieldType::kString && message.add_if_short_ascii(tag, text, bytes)) return;
  message.add_bytes(tag, readable_text({reinterpret_cast<const char*>(text), bytes}, type));
}

// An entry of a table of names.
inline void add_interned(Message& tables, Tag table, uint64_t id, std::string_view text) {
  Message entry(tables, table);
  entry.add_integer(1, id);
  add_text(entry, 2, text);
}

class Packets {
 public:
  // Each machine has one sequence. `fill` adds the payload.
  template <class Fill>
  void add(MachineId machine, Fill fill) {
    Cursor cursor(bytes_);
    Message body(cursor, 1);
    body.add_integer(packet::kSequenceId, raw(machine) + 1);
    if (machine != kHostMachine) body.add_integer(packet::kMachineId, raw(machine));
    fill(body);
  }

  // A packet of interned data. `fill` adds its entries.
  template <class Fill>
  void intern(MachineId machine, Fill fill) {
    enum SequenceFlag : uint32_t { kStateCleared = 1, kNeedsState = 2 };
    add(machine, [&](Message& body) {
      body.add_integer(packet::kSequenceFlags,
                       with_state_.insert(machine).second ? kStateCleared : kNeedsState);
      Message tables(body, packet::kInternedData);
      fill(tables);
    });
  }

  // Perfetto refuses negative times.
  uint64_t timestamp_of(Nanos time) const {
    return static_cast<uint64_t>(std::max(time + shift, 0ns).count());
  }

  ByteBuffer& bytes() { return bytes_; }

  Nanos shift{};  // It is added to all times.

 private:
  ByteBuffer bytes_;
  std::set<MachineId> with_state_;
};

}  // namespace hvtrace::perfetto
