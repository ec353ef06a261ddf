// Perfetto's packet stream. The field numbers are those of its public schema.
#pragma once

#include <protozero/pbf_writer.hpp>
#include <string>

#include "base/text.hpp"
#include "base/units.hpp"

namespace hvtrace::perfetto {

using Message = protozero::pbf_writer;

namespace packet {
enum : protozero::pbf_tag_type {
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

inline void add_text(Message& message, protozero::pbf_tag_type tag, std::string_view bytes) {
  const bool ascii = std::all_of(bytes.begin(), bytes.end(), [](char byte) { return (byte & 0x80) == 0; });
  if (ascii) return message.add_string(tag, bytes.data(), bytes.size());
  message.add_string(tag, valid_utf8(bytes));
}

class Packets {
 public:
  // Each machine has one sequence. `fill` adds the payload.
  template <class Fill>
  void add(MachineId machine, Fill fill) {
    Message trace(bytes_);
    Message body(trace, 1);
    body.add_uint32(packet::kSequenceId, raw(machine) + 1);
    if (machine != kHostMachine) body.add_uint32(packet::kMachineId, raw(machine));
    fill(body);
  }

  std::string& bytes() { return bytes_; }

 private:
  std::string bytes_;
};

}  // namespace hvtrace::perfetto
