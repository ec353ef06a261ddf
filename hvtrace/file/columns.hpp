// Events as delta-coded columns: the content of an event block. docs/file-format.md has the codings.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/byte_buffer.hpp"
#include "file/format.hpp"
#include "record/catalog.hpp"

namespace hvtrace::hvt {

// The columns that every block has, in the order stored.
enum FixedColumn : uint8_t { kTimeLow, kTimeHigh, kLane, kSchema, kThread, kError, kCodings, kFixedColumns };

// What a number is stored as a change from.
enum class Base : uint8_t {
  kPrevious,  // In its column.
  kZero,
  kOwnThread,
  kNextThread,  // Zero; and the number is the base for the thread of its lane's next record.
  kLast = kNextThread,
};

constexpr Word base_of(Base base, Word previous, Word thread) {
  return base == Base::kPrevious ? previous : base == Base::kOwnThread ? thread : 0;
}

// What a lane's next record is coded against.
struct LaneBase {
  Word tid = 0;
  Word error = 0;
};

// A text with a key, such as a thread's name with its id, is stored only if it is not the last one that had
// the key's slot.
struct TextSlot {
  static constexpr size_t kCount = 4096;
  // Every CPU's idle thread has the id 0, and a name of its own.
  static constexpr size_t of(Word key, LaneId lane) { return (key != 0 ? key : ~Word{raw(lane)}) % kCount; }

  uint32_t first_word = 0;
  uint32_t bytes = 0;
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
  struct FieldColumn {
    ByteBuffer bytes;
    Word previous = 0;
    // A number's base is the sum of `previous` and the record's thread, each under its mask.
    Word previous_mask = 0;
    Word thread_mask = 0;
    bool text = false;
    uint8_t coding = 0;  // A number's Base. For a text, 1 more than the field that is its key, or 0.
  };
  struct Table {
    uint32_t first_column = 0;
    uint8_t fields = 0;
    uint8_t next_thread = kMaxFields;  // The field, if there is one.
    bool span = false;
    bool has_text = false;
    bool used = false;
  };

  void start_using(SchemaId schema);
  void add_text(FieldColumn& column, const Event& event, const Word* text, size_t bytes);
  void add_alike(std::span<const Event> events);
  size_t add_fields(std::span<const Event> events);
  void add_fixed(std::span<const Event> events);
  size_t add_group(std::span<const Event> events);

  const Catalog& catalog_;
  BlockHeader header_;
  size_t words_ = 0;
  Nanos last_start_{};
  std::array<ByteBuffer, kFixedColumns> fixed_;
  std::vector<FieldColumn> fields_;  // Those past `fields_used_` are spare.
  size_t fields_used_ = 0;
  std::vector<Table> tables_;  // By schema.
  std::vector<LaneBase> lanes_;
  std::vector<TextSlot> slots_;
  std::vector<Word> slot_words_;
  std::string sizes_;
  std::vector<std::string_view> parts_;
};

// The events of one block. They point into `words`.
struct DecodedBlock {
  UninitializedVector<Event> events;
  UninitializedVector<Word> words;
};

// Both are false if the content is malformed, or names a lane or schema that the catalog lacks.
bool decode_columns(const BlockHeader& header, std::string_view content, const Catalog& catalog,
                    DecodedBlock& out);
// Counts the records, markers aside, by lane. It reads two columns only.
bool count_by_lane(const BlockHeader& header, std::string_view content, const Catalog& catalog,
                   std::vector<uint32_t>& counts);

}  // namespace hvtrace::hvt
