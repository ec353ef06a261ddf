// The one record format, as it lies in rings and chunks: little-endian 64-bit words.
//
//   word 0    ticks
//   word 1    bits 0-31 thread id, 32-47 schema, 48-62 length in words, 63 deferred
//   slots     one word a field; for a string or bytes, its length
//   tail      those strings in field order, each padded with zeros to whole words
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "base/uninitialized.hpp"
#include "base/units.hpp"

namespace hvtrace {

static_assert(std::endian::native == std::endian::little);

using Word = uint64_t;

// Ids that a source or a collector chose. They mean nothing outside it.
enum class LocalSchemaId : uint16_t {};
enum class LocalLaneId : uint32_t {};
enum class LocalSourceId : uint32_t {};

inline constexpr size_t kHeaderWords = 2;
inline constexpr size_t kMaxRecordWords = (1U << 15) - 1;
inline constexpr size_t kMaxStringBytes = 4000;
// The largest record has 64 fields that are all full strings.
static_assert(kHeaderWords + 64 * (1 + kMaxStringBytes / sizeof(Word)) <= kMaxRecordWords);

constexpr size_t words_for(uint64_t bytes) { return (bytes + sizeof(Word) - 1) / sizeof(Word); }

struct RecordHeader {
  Tid tid = kNoTid;
  LocalSchemaId schema{};
  size_t words = kHeaderWords;
  bool deferred = false;

  constexpr Word pack() const {
    return Word{static_cast<uint32_t>(tid)} | Word{raw(schema)} << 32 | Word{words} << 48 |
           (deferred ? Word{1} << 63 : 0);
  }
  static constexpr RecordHeader unpack(Word word) {
    return {Tid{static_cast<int32_t>(word)}, LocalSchemaId{static_cast<uint16_t>(word >> 32)},
            (word >> 48) & kMaxRecordWords, (word >> 63) != 0};
  }
};

// A field's value on its way into a record.
struct Value {
  template <class Number>
  requires std::is_integral_v<Number> Value(Number number) : slot(static_cast<Word>(number)) {}
  Value(double number) : slot(std::bit_cast<Word>(number)) {}
  Value(Nanos time) : slot(static_cast<Word>(time.count())) {}
  Value(std::string_view text) : slot(std::min(text.size(), kMaxStringBytes)), bytes(text.data()) {}
  Value(const char* text) : Value(std::string_view(text)) {}

  Word slot;
  const char* bytes = nullptr;
};

// Appends slots and tail.
template <class Allocator>
void append_payload(std::vector<Word, Allocator>& out, std::span<const Value> values) {
  for (const Value& value : values) out.push_back(value.slot);
  for (const Value& value : values) {
    if (value.bytes == nullptr || value.slot == 0) continue;
    const size_t start = out.size();
    out.resize(start + words_for(value.slot), 0);
    std::memcpy(&out[start], value.bytes, value.slot);
  }
}

// Growing it leaves the new words unset, since a chunk is usually filled by one copy.
using ChunkWords = UninitializedVector<Word>;

// A run of one lane's records, in the source's own ticks.
struct Chunk {
  ChunkWords words;
  uint64_t count = 0;  // Records in `words`, by the writer's own count.
  uint64_t lost = 0;   // Records that the writer dropped after them.

  void append(Ticks ticks, RecordHeader header, std::span<const Value> values) {
    const size_t start = words.size();
    words.push_back(raw(ticks));
    words.push_back(0);
    append_payload(words, values);
    header.words = words.size() - start;
    words[start + 1] = header.pack();
    ++count;
  }

  // Sends all its records to the side path. The words need not have been checked.
  void defer() {
    for (size_t at = 0; at + kHeaderWords <= words.size();) {
      RecordHeader header = RecordHeader::unpack(words[at + 1]);
      header.deferred = true;
      words[at + 1] = header.pack();
      at += std::max(header.words, kHeaderWords);
    }
  }

  static void members(auto& self, auto&& visit) { visit(self.words, self.count, self.lost); }
};

// Collectors cut chunks at the first record boundary past this size.
inline constexpr size_t kChunkWords = 8192;

}  // namespace hvtrace
