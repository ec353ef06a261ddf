// One Parquet file, filled row by row.
#pragma once

#include <algorithm>
#include <cstring>

#include "base/assert.hpp"
#include "base/uninitialized.hpp"
#include "export/parquet/dictionary.hpp"
#include "export/parquet/encoder.hpp"
#include "record/definitions.hpp"

namespace hvtrace::columns {

struct Column {
  std::string_view name;
  Type type;
};

// Every table starts with three columns for the time of a row: `ts` on the trace's clock, and `time` and
// `wall_ns` on the wall clock. Each row group is sorted by them. Every call throws as Encoder does.
class Table {
  struct Values {
    Type type;
    UninitializedVector<char> storage;
    char* bytes;  // In `storage`.
    Dictionary dictionary{};
  };

 public:
  // Where a text is in its column's dictionary, for a caller that would else look it up again and again.
  struct KnownText {
    uint64_t group = 0;
    int32_t place = 0;
  };

  // It must be given a value for each further column, in their order.
  class Row {
   public:
    Row& number(int64_t value) { return put(Type::kLong, value); }
    Row& count(uint64_t value) { return number(static_cast<int64_t>(std::min<uint64_t>(value, INT64_MAX))); }
    Row& time(std::optional<Nanos> value) { return number(value ? value->count() : kNullLong); }
    Row& bound(Nanos error) { return number(is_unknown(error) ? kNullLong : error.count()); }
    Row& flow(uint64_t value) { return put(Type::kUnsigned, value); }
    // Null if it is negative.
    Row& id(int32_t value) { return put(Type::kInt, value); }
    Row& real(double value) { return put(Type::kReal, value); }
    Row& flag(bool value) { return put(Type::kBool, value); }
    // Null if it is empty.
    Row& text(std::string_view value) { return put(Type::kText, place_of(value)); }
    template <class Make>
    Row& text(KnownText& known, const Make& make) {
      if (known.group != table_.group_) known = {table_.group_, place_of(make())};
      return put(Type::kText, known.place);
    }

   private:
    friend Table;
    explicit Row(Table& table) : table_(table), column_(table.columns_.data()), row_(table.rows_++) {}

    int32_t place_of(std::string_view value);
    template <class Value>
    Row& put(Type type, Value value) {
      HVTRACE_ASSERT(column_->type == type);
      std::memcpy(column_->bytes + row_ * sizeof value, &value, sizeof value);
      ++column_;
      return *this;
    }

    Table& table_;
    Values* column_;
    size_t row_;
  };

  // The encoder outlives it.
  Table(Encoder& encoder, OutputFile file, std::span<const Column> columns, const TraceInfo& trace);

  Row add(Nanos time) {
    if (rows_ == kGroupRows || text_bytes_ > kGroupTextBytes) end_group();
    const bool dated = wall_offset_.has_value();
    const int64_t wall = dated ? (std::clamp(time, -kNever, kNever) + *wall_offset_).count() : kNullLong;
    Row row(*this);
    return row.put(Type::kRising, time.count())
        .put(Type::kTime, dated ? wall / 1000 : wall)
        .put(Type::kRising, wall);
  }
  // Once the encoder has caught up, the file is whole.
  void end();
  OutputFile& file() { return file_; }

 private:
  static constexpr size_t kGroupTextBytes = size_t{16} << 20;

  void sort_group();
  void end_group();

  Encoder& encoder_;
  OutputFile file_;
  uint32_t number_;
  std::optional<Nanos> wall_offset_;
  std::vector<Values> columns_;
  size_t rows_ = 0;
  size_t text_bytes_ = 0;
  uint64_t group_ = 1;
};

}  // namespace hvtrace::columns
