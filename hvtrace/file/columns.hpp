// Events as delta-coded columns: the content of an event block.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "file/format.hpp"
#include "record/catalog.hpp"

namespace hvtrace::hvt {

// The columns that every record has, in the order stored.
enum FixedColumn : uint8_t { kTimeLow, kTimeHigh, kLane, kSchema, kThread, kError, kFixedColumns };

// What a lane's next record is coded against.
struct LaneBase {
  uint64_t tid = 0;
  uint64_t error = 0;
};

class ColumnEncoder {
 public:
  explicit ColumnEncoder(const Catalog& catalog) : catalog_(catalog) {}

  // Takes events, in order of time, until the block is full. Returns how many.
  size_t add(std::span<const Event> events);
  bool empty() const { return header_.records == 0; }
  bool full() const { return header_.records == kMaxBlockRecords || words_ >= kFullBlockWords; }

  // The count and times; the content, valid until the next change; and a fresh start that keeps the memory.
  BlockHeader header() const { return header_; }
  std::span<const std::string_view> parts();
  void clear();

 private:
  // Room is made for a record before it is added, so these write unchecked.
  struct Column {
    std::vector<char> bytes;
    size_t size = 0;
    uint64_t previous = 0;

    void make_room(size_t more) {
      if (size + more > bytes.size()) bytes.resize(2 * (size + more));
    }
    void put(uint64_t value);
    void put_change(uint64_t value, uint64_t& base);
  };
  struct Table {
    std::vector<Column> columns;
    uint64_t tail_mask = 0;
    bool span = false;
    bool used = false;
  };

  void start_using(SchemaId schema);

  const Catalog& catalog_;
  BlockHeader header_;
  size_t words_ = 0;
  std::array<Column, kFixedColumns> fixed_;
  std::vector<Table> tables_;   // By schema.
  std::vector<SchemaId> used_;  // In order of first use.
  std::vector<LaneBase> lanes_;
  Column sizes_;
  std::vector<std::string_view> parts_;
};

// The events of one block. They point into `words`.
struct DecodedBlock {
  std::vector<Event> events;
  std::vector<Word> words;
};

// False if the content is malformed, or names a lane or schema that the catalog lacks.
bool decode_columns(const BlockHeader& header, std::string_view content, const Catalog& catalog,
                    DecodedBlock& out);

}  // namespace hvtrace::hvt
