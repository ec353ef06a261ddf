#include <memory>
#include <protozero/varint.hpp>

#include "file/columns.hpp"
#include "record/markers.hpp"

namespace hvtrace::hvt {
namespace {

void expect(bool holds) {
  if (!holds) [[unlikely]]
    throw protozero::end_of_buffer_exception{};
}

struct Cursor {
  const char* next = nullptr;
  const char* end = nullptr;

  // Nearly all have one byte or two. The library gets a copy, so that a local cursor can stay in registers.
  uint64_t get() {
    if (end - next >= 2) [[likely]] {
      const auto first = static_cast<uint8_t>(*next++);
      if (first < 0x80) [[likely]]
        return first;
      if (const auto second = static_cast<uint8_t>(*next); second < 0x80) {
        ++next;
        return (first & 0x7fU) | uint64_t{second} << 7;
      }
      --next;
    }
    const char* after = next;
    const uint64_t value = protozero::decode_varint(&after, end);
    next = after;
    return value;
  }
  Word get_change() { return static_cast<Word>(protozero::decode_zigzag64(get())); }
  const char* take(uint64_t bytes) {
    expect(bytes <= static_cast<uint64_t>(end - next));
    return std::exchange(next, next + bytes);
  }
};

struct Columns {
  Columns(const BlockHeader& header, std::string_view bytes) {
    Cursor content{bytes.data(), bytes.data() + bytes.size()};
    words = content.get();
    const uint64_t count = content.get();
    expect(words <= kMaxBlockWords && header.records <= kMaxBlockRecords);
    expect(count >= kFixedColumns && count <= kFixedColumns + words);
    Cursor sizes = content;
    for (uint64_t i = 0; i < count; ++i) content.get();
    for (uint64_t i = 0; i < count; ++i) {
      const char* start = content.take(sizes.get());
      all.push_back({start, content.next});
    }
  }

  uint64_t words = 0;  // Of all payloads.
  std::vector<Cursor> all;
};

class Decoder {
 public:
  Decoder(const BlockHeader& header, std::string_view content, const Catalog& catalog, DecodedBlock& out)
      : header_(header),
        catalog_(catalog),
        out_(out),
        columns_(header, content),
        tables_(catalog.schemas().size()) {
    out.words.resize(columns_.words);
    out.events.resize(header.records);
  }

  void decode_places();
  void decode_payloads();

 private:
  struct Number {
    Cursor cursor;
    Word previous;
    uint8_t field;
    Base base;
  };
  struct Text {
    Cursor cursor;
    uint8_t field;
    uint8_t key;  // 1 more than the field, or 0.
  };
  struct Table {
    std::vector<Number> numbers;
    std::vector<Text> texts;
    size_t fields = 0;
    size_t next_thread = kMaxFields;
    bool span = false;
  };

  Table& start_using(SchemaId schema);
  Word* decode_text(Text& column, LaneId lane, Word* payload, Word* tail, const Word* limit);

  const BlockHeader& header_;
  const Catalog& catalog_;
  DecodedBlock& out_;
  Columns columns_;
  size_t next_column_ = kFixedColumns;
  std::vector<std::unique_ptr<Table>> tables_;  // By schema.
  std::vector<TextSlot> slots_;                 // They point into out_.words.
};

// Times, lanes, routes and schemas.
void Decoder::decode_places() {
  expect(header_.first >= -kNever.count() && header_.first <= header_.last && header_.last <= kNever.count());
  const char* time_low = columns_.all[kTimeLow].take(header_.records);
  Cursor time_high = columns_.all[kTimeHigh];
  Cursor lanes = columns_.all[kLane];
  Cursor schemas = columns_.all[kSchema];
  const size_t lane_count = catalog_.lanes().size();
  const size_t schema_count = tables_.size();
  const Nanos last{header_.last};
  Nanos time{header_.first};
  for (Event& event : out_.events) {
    const uint64_t step = time_high.get() << 8 | static_cast<uint8_t>(*time_low++);
    const uint64_t lane_and_route = lanes.get();
    const uint64_t schema = schemas.get();
    expect(step <= static_cast<uint64_t>((last - time).count()) && lane_and_route >> 2 < lane_count &&
           schema < schema_count && (lane_and_route & 3) <= raw(Route::kLast));
    event.time = time += Nanos{static_cast<int64_t>(step)};
    event.lane = LaneId{static_cast<uint32_t>(lane_and_route >> 2)};
    event.schema = SchemaId{static_cast<uint32_t>(schema)};
    event.route = static_cast<Route>(lane_and_route & 3);
  }
}

Decoder::Table& Decoder::start_using(SchemaId schema) {
  const Schema& shape = catalog_.schema(schema);
  Table& table = *(tables_[raw(schema)] = std::make_unique<Table>());
  table.fields = shape.fields.size();
  table.span = shape.kind == EventKind::kSpan;
  expect(table.fields <= columns_.all.size() - next_column_);
  for (uint8_t field = 0, count = static_cast<uint8_t>(table.fields); field < count; ++field) {
    const Cursor cursor = columns_.all[next_column_++];
    const auto coding = static_cast<uint8_t>(*columns_.all[kCodings].take(1));
    if (has_tail(shape.fields[field].type)) {
      expect(coding == 0 || (coding <= table.fields && !has_tail(shape.fields[coding - 1U].type)));
      if (coding != 0) slots_.resize(TextSlot::kCount);
      table.texts.push_back({cursor, field, coding});
    } else {
      expect(Base{coding} <= Base::kLast);
      if (Base{coding} == Base::kNextThread) table.next_thread = field;
      table.numbers.push_back({cursor, 0, field, Base{coding}});
    }
  }
  return table;
}

// Returns the new end of the tail.
inline Word* Decoder::decode_text(Text& column, LaneId lane, Word* payload, Word* tail, const Word* limit) {
  uint64_t bytes = column.cursor.get();
  if (column.key != 0) {
    TextSlot& slot = slots_[TextSlot::of(payload[column.key - 1], lane)];
    if (bytes == 0) {
      payload[column.field] = slot.bytes;
      const Word* const text = out_.words.data() + slot.first_word;
      const size_t words = words_for(slot.bytes);
      expect(words <= static_cast<size_t>(limit - tail));
      // A word or two, for which a call would cost more.
      for (size_t i = 0; i < words; ++i) tail[i] = text[i];
      return tail + words;
    }
    slot = {static_cast<uint32_t>(tail - out_.words.data()), static_cast<uint32_t>(--bytes)};
  }
  payload[column.field] = bytes;
  if (bytes == 0) return tail;
  expect(bytes <= kMaxStringBytes && words_for(bytes) <= static_cast<size_t>(limit - tail));
  tail[words_for(bytes) - 1] = 0;
  std::memcpy(tail, column.cursor.take(bytes), bytes);
  return tail + words_for(bytes);
}

// Threads, bounds and fields.
void Decoder::decode_payloads() {
  constexpr auto kLimit = static_cast<uint64_t>(kNever.count());
  Cursor threads = columns_.all[kThread];
  Cursor errors = columns_.all[kError];
  std::vector<LaneBase> lanes(catalog_.lanes().size());
  Word* payload = out_.words.data();
  const Word* const limit = payload + out_.words.size();
  for (Event& event : out_.events) {
    Table* known = tables_[raw(event.schema)].get();
    Table& table = known != nullptr ? *known : start_using(event.schema);
    LaneBase& lane = lanes[raw(event.lane)];
    const Word thread = lane.tid + threads.get_change();
    const Word error = lane.error + errors.get_change();
    expect(table.fields <= static_cast<size_t>(limit - payload));
    for (Number& column : table.numbers) {
      payload[column.field] = column.previous =
          base_of(column.base, column.previous, thread) + column.cursor.get_change();
    }
    Word* tail = payload + table.fields;
    for (Text& column : table.texts) tail = decode_text(column, event.lane, payload, tail, limit);
    expect(error <= kLimit + 1 && (!table.span || payload[0] <= kLimit));
    lane = {table.next_thread == kMaxFields ? thread : payload[table.next_thread], error};
    event.error = Nanos{static_cast<int64_t>(error)};
    event.tid = Tid{static_cast<int32_t>(thread)};
    event.payload_words = static_cast<uint16_t>(tail - payload);
    event.payload = std::exchange(payload, tail);
  }
}

}  // namespace

bool decode_columns(const BlockHeader& header, std::string_view content, const Catalog& catalog,
                    DecodedBlock& out) {
  try {
    Decoder decoder(header, content, catalog, out);
    decoder.decode_places();
    decoder.decode_payloads();
    return true;
  } catch (const protozero::exception&) {
    return false;
  }
}

bool count_by_lane(const BlockHeader& header, std::string_view content, const Catalog& catalog,
                   std::vector<uint32_t>& counts) {
  std::vector<uint8_t> counted;  // By schema.
  for (const Schema& schema : catalog.schemas()) counted.push_back(is_marker(schema) ? 0 : 1);
  counts.assign(catalog.lanes().size(), 0);
  try {
    const Columns columns(header, content);
    Cursor lanes = columns.all[kLane];
    Cursor schemas = columns.all[kSchema];
    for (uint32_t left = header.records; left > 0; --left) {
      const uint64_t lane = lanes.get() >> 2;
      const uint64_t schema = schemas.get();
      expect(lane < counts.size() && schema < counted.size());
      counts[lane] += counted[schema];
    }
    return true;
  } catch (const protozero::exception&) {
    return false;
  }
}

}  // namespace hvtrace::hvt
