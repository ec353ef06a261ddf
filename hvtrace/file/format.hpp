// The layout of a .hvt file. docs/file-format.md is its specification.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace hvtrace::hvt {

// As in PNG, these bytes show a transfer that strips high bits or changes line ends.
inline constexpr std::string_view kMagic = "\x89HVT\r\n\x1a\n";
inline constexpr uint32_t kVersion = 1;
inline constexpr size_t kFileHeaderBytes = kMagic.size() + sizeof kVersion;

enum class BlockType : uint32_t {
  kCatalog = 1,  // The trace's clock, machines, sources, lanes and schemas.
  kNames = 2,
  kClocks = 3,
  kLedger = 4,
  kEvents = 5,
  kSideEvents = 6,
  kCheckpoint = 7,
  kIndex = 8,
  kEnd = 9,
  kStacks = 10,
};

struct BlockHeader {
  uint64_t checksum = 0;  // XXH3-64 of the rest of this header and the stored bytes.
  BlockType type{};
  uint32_t stored_bytes = 0;
  uint32_t plain_bytes = 0;
  uint32_t records = 0;
  int64_t first = 0;  // The earliest time in the block. In the end block, the offset of the index.
  int64_t last = 0;   // The latest, the ends of spans included.
};
static_assert(sizeof(BlockHeader) == 40);

struct IndexEntry {
  uint64_t offset = 0;
  BlockHeader header;
};
static_assert(sizeof(IndexEntry) == 48);

// A writer ends a block of events at either limit; one more record may be 32,767 words.
inline constexpr size_t kMaxBlockRecords = 65'536;
inline constexpr size_t kFullBlockWords = size_t{1} << 19;
inline constexpr size_t kMaxBlockWords = size_t{1} << 20;
// A word takes at most 10 bytes as a varint, and 5 more if it starts a column; a record's fixed columns 37.
inline constexpr size_t kMaxPlainBytes = size_t{16} << 20;
static_assert((kFullBlockWords + (size_t{1} << 15)) * 15 + kMaxBlockRecords * 37 < kMaxPlainBytes);

}  // namespace hvtrace::hvt
