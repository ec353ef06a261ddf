// Decodes the kernel's binary entries for one tracepoint, from a table of offsets. The collector uses it on
// its own kernel's entries, and the host on those of guests, so it trusts neither the table nor the entries.
#pragma once

#include "record/facts.hpp"
#include "wire/messages.hpp"

namespace hvtrace {

// The fields that every entry starts with. Each of these functions needs that many bytes.
inline constexpr size_t kCommonEntryBytes = 8;

template <class Number>
Number load_unaligned(const char* bytes) {
  Number number;
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

inline constexpr uint32_t kTidOffset = 4;

inline uint16_t type_of_entry(std::string_view entry) { return load_unaligned<uint16_t>(entry.data()); }
// The thread that was running.
inline Tid tid_of_entry(std::string_view entry) { return load_unaligned<Tid>(entry.data() + kTidOffset); }

using FieldStorage = wire::Slot::Storage;

// The byte of flags among the common fields. A number at this offset is decoded as the entry's context.
inline constexpr uint32_t kFlagsOffset = 2;

inline WakeContext context_of_entry(std::string_view entry) {
  constexpr uint8_t kInterrupt = 0x08;
  constexpr uint8_t kSoftirq = 0x10;
  constexpr uint8_t kNmi = 0x40;
  const auto flags = load_unaligned<uint8_t>(entry.data() + kFlagsOffset);
  return (flags & kNmi) != 0         ? WakeContext::kNmi
         : (flags & kInterrupt) != 0 ? WakeContext::kInterrupt
         : (flags & kSoftirq) != 0   ? WakeContext::kSoftirq
                                     : WakeContext::kThread;
}

class EntryLayout {
 public:
  EntryLayout() = default;
  // Throws ProtocolError if there are too many slots, or one has an impossible size.
  explicit EntryLayout(std::vector<wire::Slot> slots);

  const std::vector<wire::Slot>& slots() const { return slots_; }

  // Both return false if the fields do not fit in the entry. The first replaces `values`, whose strings point
  // into `entry`. The second adds a whole record, or nothing.
  bool decode(std::string_view entry, std::vector<Value>& values) const;
  bool append(std::string_view entry, Ticks ticks, LocalSchemaId schema, Chunk& chunk) const;

 private:
  template <class OnNumber, class OnBytes>
  bool visit_fields(std::string_view entry, OnNumber on_number, OnBytes on_bytes) const;

  std::vector<wire::Slot> slots_;
  size_t least_bytes_ = kCommonEntryBytes;  // An entry this long holds every slot.
};

}  // namespace hvtrace
