// What hvtrace and its Parquet program say to each other over a socket. The program knows nothing of traces:
// it turns columns into the bytes of Parquet files, several at a time, and hvtrace writes those.
//
//   to the program    a Request, then its blocks
//   from the program  for each request, one block with the next bytes of that file
//
// A block is a 64-bit length and that many bytes.
#pragma once

#include <cstdint>

namespace hvtrace::columns {

inline constexpr const char* kProgram = "hvtrace-parquet";

// Each has a value that stands for null.
enum class Type : uint8_t {
  kLong,      // kNullLong.
  kRising,    // The same, but neighbours are close.
  kTime,      // The same, in microseconds since 1970.
  kUnsigned,  // 64 bits; 0.
  kInt,       // 32 bits; any that is negative.
  kReal,      // None.
  kBool,      // One byte; none.
  kText,      // As kInt, for a place in the group's dictionary.
};

inline constexpr int64_t kNullLong = INT64_MIN;

constexpr uint64_t width_of(Type type) {
  return type == Type::kBool ? 1 : type == Type::kInt || type == Type::kText ? 4 : 8;
}

// About what DuckDB writes itself. The rows of the widest table then take 15 MiB.
inline constexpr uint64_t kGroupRows = uint64_t{1} << 17;

// Whether a column of text is not worth a dictionary. Its dictionary may then have a text more than once.
constexpr bool has_few_repeats(uint64_t entries, uint64_t rows) {
  return entries > 8192 && 4 * entries > 3 * rows;
}

struct Request {
  enum class Verb : uint32_t {
    kOpen,  // A block for each of `count` columns: its type, then its name. Rows are sorted by the first.
    // A row group of `count` rows: a block of values for each column, or of one value if all are equal. Text
    // has two more: the 32-bit offsets of its dictionary's entries, with one for the end, and their bytes.
    kRows,
    kClose,
  };

  Verb verb;
  uint32_t file;
  uint64_t count;
};

}  // namespace hvtrace::columns
