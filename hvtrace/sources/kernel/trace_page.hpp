// One page of an ftrace ring buffer, as a 64-bit little-endian kernel writes it. It may come from a guest, so
// every length in it is checked. libtraceevent's kbuffer checks none, and costs several calls for each entry.
//
//   | u64 time | u64 bytes used, and flags from bit 27 up | item | item | ...
//
// An item starts with 32 bits: 5 of kind, then 27 of time since the item before it.
//
//   kind 1 to 28   an entry of 4 x kind bytes
//   kind 0         a 32-bit length that includes itself, then an entry
//   kind 29        the same for an entry that was discarded; with no time, the end of the page
//   kind 30        32 more bits of time, above the 27
//   kind 31        the same, but they replace the low 59 bits of the time
#pragma once

#include "sources/kernel/entry_layout.hpp"

namespace hvtrace {

struct TraceEntry {
  Ticks ticks;
  std::string_view bytes;
};

class TracePage {
 public:
  static constexpr size_t kHeaderBytes = 16;

  // The page at the start of `bytes`, which must outlive it. Nothing if it does not fit in them.
  static std::optional<TracePage> parse(std::string_view bytes) {
    if (bytes.size() < kHeaderBytes) return std::nullopt;
    const size_t used = load_unaligned<uint64_t>(bytes.data() + 8) & ((1U << kTimeBits) - 1);
    if (used > bytes.size() - kHeaderBytes) return std::nullopt;
    return TracePage(bytes.substr(0, kHeaderBytes + used));
  }

  // Its header and its used part.
  std::string_view bytes() const { return bytes_; }

  // Calls `visit` with each TraceEntry. Stops and returns false at an item that runs past the end.
  template <class Visit>
  bool for_each_entry(Visit visit) const {
    auto time = load_unaligned<uint64_t>(bytes_.data());
    const char* const end = bytes_.data() + bytes_.size();
    for (const char* at = bytes_.data() + kHeaderBytes; at != end;) {
      if (end - at < 4) return false;
      const auto header = load_unaligned<uint32_t>(at);
      const uint32_t kind = header & 31;
      const uint64_t delta = header >> 5;
      size_t length = size_t{4} * kind;
      at += 4;
      if (kind == kLong || kind >= kPadding) [[unlikely]] {
        if (kind == kPadding && delta == 0) return true;
        if (end - at < 4) return false;
        const uint64_t more = load_unaligned<uint32_t>(at);
        at += 4;
        if (kind > kPadding) {
          const uint64_t given = more << kTimeBits | delta;
          time = kind == kExtendTime ? time + given : (time >> kStampBits << kStampBits) | given;
          continue;
        }
        if (more < 4) return false;
        length = (more - 4 + 3) / 4 * 4;
      }
      if (length > static_cast<size_t>(end - at)) return false;
      time += delta;
      if (kind != kPadding) visit(TraceEntry{Ticks{time}, {at, length}});
      at += length;
    }
    return true;
  }

 private:
  static constexpr uint32_t kLong = 0;
  static constexpr uint32_t kPadding = 29;
  static constexpr uint32_t kExtendTime = 30;
  static constexpr int kTimeBits = 27;
  static constexpr int kStampBits = 59;

  explicit TracePage(std::string_view bytes) : bytes_(bytes) {}

  std::string_view bytes_;
};

}  // namespace hvtrace
