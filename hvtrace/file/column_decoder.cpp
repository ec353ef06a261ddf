#include "file/column_decoder.hpp"

#include <memory>
#include <protozero/varint.hpp>

#include "record/markers.hpp"

namespace hvtrace::hvt {
namespace decoding {

static void expect(bool holds) {
  if (!holds) [[unlikely]]
    throw protozero::end_of_buffer_exception{};
}

struct Cursor {
  const char* next = nullptr;
  const char* end = nullptr;

  // Nearly all have up to four bytes. The library gets a copy, so that a local cursor can stay in registers.
  [[gnu::always_inline]] uint64_t get() {
    if (end - next >= 4) [[likely]] {
      uint32_t bytes = 0;
      std::memcpy(&bytes, next, sizeof bytes);
      if ((bytes & 0x80) == 0) [[likely]] {
        ++next;
        return bytes & 0x7f;
      }
      if (const uint32_t stops = ~bytes & 0x80808080; stops != 0) [[likely]] {
        next += std::countr_zero(stops) / 8 + 1;
        bytes &= stops ^ (stops - 1);
        return (bytes & 0x7f) | (bytes >> 1 & 0x3f80) | (bytes >> 2 & 0x1fc000) | (bytes >> 3 & 0xfe00000);
      }
    }
    const char* after = next;
    const uint64_t value = protozero::decode_varint(&after, end);
    next = after;
    return value;
  }
  [[gnu::always_inline]] Word get_change() { return static_cast<Word>(protozero::decode_zigzag64(get())); }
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

// Copies a text into a payload's tail, and pads it with zeros. Returns the new end of the tail.
static Word* copy_text(Word* tail, const char* text, size_t bytes) {
  tail[bytes / sizeof(Word)] = 0;
  std::memcpy(tail, text, bytes);
  return tail + words_for(bytes);
}

}  // namespace decoding

using decoding::Columns;
using decoding::copy_text;
using decoding::Cursor;
using decoding::expect;

class ColumnDecoder::State {
 public:
  State(const BlockHeader& header, std::string_view content, const Catalog& catalog)
      : catalog_(catalog),
        columns_(header, content),
        records_left_(header.records),
        words_left_(columns_.words),
        time_(header.first),
        last_(header.last),
        tables_(catalog.schemas().size()),
        lanes_(catalog.lanes().size()) {
    expect(time_ >= -kNever && time_ <= last_ && last_ <= kNever);
  }

  // Returns whether any records are left.
  bool decode(DecodedBlock& out, size_t max_records) {
    out.events.resize(std::min(max_records, records_left_));
    decode_places(out.events);
    decode_payloads(out);
    records_left_ -= out.events.size();
    return records_left_ > 0;
  }

 private:
  // A value is its change, plus the previous value and the thread under masks that are all ones or 0.
  struct Number {
    Cursor cursor;
    Word previous;
    Word previous_mask;
    Word thread_mask;
    size_t field;
  };
  struct Text {
    Cursor cursor;
    size_t field;
    size_t key;  // 1 more than the field, or 0.
  };
  struct Table {
    std::vector<Number> numbers;
    std::vector<Text> texts;
    size_t fields = 0;
    size_t max_words = 0;  // That decoding one record can write.
    size_t next_thread = kMaxFields;
    bool span = false;
  };
  // The last text of a TextSlot. A thread's name fits in `start`, and is then copied with no call.
  struct LastText {
    std::array<Word, 2> start{};
    const char* text = nullptr;  // In the content.
    size_t bytes = 0;
  };

  void decode_places(std::span<Event> events);
  void decode_payloads(DecodedBlock& out);
  Table& start_using(SchemaId schema);
  Word* decode_text(Text& column, LaneId lane, Word* payload, Word* tail);
  Word* grow(DecodedBlock& out, const Event& next, const Word* used_until, size_t more) const;

  const Catalog& catalog_;
  Columns columns_;
  size_t records_left_;
  size_t words_left_;
  Nanos time_;
  Nanos last_;
  size_t next_column_ = kFixedColumns;
  std::vector<std::unique_ptr<Table>> tables_;  // By schema.
  std::vector<LaneBase> lanes_;
  std::vector<LastText> last_texts_;  // By TextSlot::of().
};

// Times, lanes, routes and schemas.
void ColumnDecoder::State::decode_places(std::span<Event> events) {
  const char* time_low = columns_.all[kTimeLow].take(events.size());
  Cursor time_high = columns_.all[kTimeHigh];
  Cursor lanes = columns_.all[kLane];
  Cursor schemas = columns_.all[kSchema];
  const size_t lane_count = lanes_.size();
  const size_t schema_count = tables_.size();
  const Nanos last = last_;
  Nanos time = time_;
  for (Event& event : events) {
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
  time_ = time;
  columns_.all[kTimeHigh] = time_high;
  columns_.all[kLane] = lanes;
  columns_.all[kSchema] = schemas;
}

[[gnu::noinline]] ColumnDecoder::State::Table& ColumnDecoder::State::start_using(SchemaId schema) {
  const Schema& shape = catalog_.schema(schema);
  Table& table = *(tables_[raw(schema)] = std::make_unique<Table>());
  table.fields = shape.fields.size();
  table.span = shape.kind == EventKind::kSpan;
  expect(table.fields <= columns_.all.size() - next_column_);
  for (size_t field = 0; field < table.fields; ++field) {
    const Cursor cursor = columns_.all[next_column_++];
    const auto coding = static_cast<uint8_t>(*columns_.all[kCodings].take(1));
    if (has_tail(shape.fields[field].type)) {
      expect(coding == 0 || (coding <= table.fields && !has_tail(shape.fields[coding - 1U].type)));
      if (coding != 0) last_texts_.resize(TextSlot::kCount);
      table.texts.push_back({cursor, field, coding});
    } else {
      const Base base{coding};
      expect(base <= Base::kLast);
      if (base == Base::kNextThread) table.next_thread = field;
      table.numbers.push_back({cursor, 0, base_of(base, ~Word{0}, 0), base_of(base, 0, ~Word{0}), field});
    }
  }
  // Copying a text may write up to two words past its end.
  table.max_words = table.fields + table.texts.size() * words_for(kMaxStringBytes) + 2;
  return table;
}

// Returns the new end of the tail.
inline Word* ColumnDecoder::State::decode_text(Text& column, LaneId lane, Word* payload, Word* tail) {
  uint64_t bytes = column.cursor.get();
  LastText* last = column.key == 0 ? nullptr : &last_texts_[TextSlot::of(payload[column.key - 1], lane)];
  if (last != nullptr && bytes == 0) {
    payload[column.field] = bytes = last->bytes;
    if (bytes > sizeof last->start) return copy_text(tail, last->text, bytes);
    std::memcpy(tail, last->start.data(), sizeof last->start);
    return tail + words_for(bytes);
  }
  if (last != nullptr) --bytes;
  expect(bytes <= kMaxStringBytes);
  payload[column.field] = bytes;
  const char* const text = column.cursor.take(bytes);
  Word* const end = copy_text(tail, text, bytes);
  if (last != nullptr) *last = {{tail[0], tail[1]}, text, bytes};
  return end;
}

// Makes room for `more` words, and moves the payloads of the events before `next`. Returns where its own
// goes.
[[gnu::noinline]] Word* ColumnDecoder::State::grow(DecodedBlock& out, const Event& next,
                                                   const Word* used_until, size_t more) const {
  const auto used = static_cast<size_t>(used_until - out.words.data());
  expect(used <= words_left_);
  // A piece needs about its share of the block's words.
  const size_t share = words_left_ * out.events.size() / records_left_;
  out.words.resize(std::min(words_left_, std::max(2 * used, share + share / 8)) + more);
  Word* payload = out.words.data();
  for (Event* event = out.events.data(); event != &next; ++event) {
    event->payload = std::exchange(payload, payload + event->payload_words);
  }
  return payload;
}

// Threads, bounds and fields.
void ColumnDecoder::State::decode_payloads(DecodedBlock& out) {
  constexpr auto kLimit = static_cast<uint64_t>(kNever.count());
  Cursor threads = columns_.all[kThread];
  Cursor errors = columns_.all[kError];
  Word* payload = out.words.data();
  const Word* limit = payload + out.words.size();
  for (Event& event : out.events) {
    Table* known = tables_[raw(event.schema)].get();
    Table& table = known != nullptr ? *known : start_using(event.schema);
    if (table.max_words > static_cast<size_t>(limit - payload)) [[unlikely]] {
      payload = grow(out, event, payload, table.max_words);
      limit = out.words.data() + out.words.size();
    }
    LaneBase& lane = lanes_[raw(event.lane)];
    const Word thread = lane.tid + threads.get_change();
    const Word error = lane.error + errors.get_change();
    for (Number& column : table.numbers) {
      const Word base = (column.previous & column.previous_mask) | (thread & column.thread_mask);
      const Word value = base + column.cursor.get_change();
      column.previous = value;
      payload[column.field] = value;
    }
    Word* tail = payload + table.fields;
    for (Text& column : table.texts) tail = decode_text(column, event.lane, payload, tail);
    expect(error <= kLimit + 1 && (!table.span || payload[0] <= kLimit));
    lane = {table.next_thread == kMaxFields ? thread : payload[table.next_thread], error};
    event.error = Nanos{static_cast<int64_t>(error)};
    event.tid = Tid{static_cast<int32_t>(thread)};
    event.payload_words = static_cast<uint16_t>(tail - payload);
    event.payload = std::exchange(payload, tail);
  }
  const auto used = static_cast<size_t>(payload - out.words.data());
  expect(used <= words_left_);
  words_left_ -= used;
  columns_.all[kThread] = threads;
  columns_.all[kError] = errors;
}

ColumnDecoder::ColumnDecoder(const BlockHeader& header, std::string_view content, const Catalog& catalog)
    : header_(header), content_(content), catalog_(catalog) {}

ColumnDecoder::~ColumnDecoder() = default;

bool ColumnDecoder::next(DecodedBlock& out, size_t max_records) {
  try {
    if (!state_) state_ = std::make_unique<State>(header_, content_, catalog_);
    done_ = !state_->decode(out, max_records);
    return true;
  } catch (const protozero::exception&) {
    done_ = true;
    return false;
  }
}

bool decode_columns(const BlockHeader& header, std::string_view content, const Catalog& catalog,
                    DecodedBlock& out) {
  return ColumnDecoder(header, content, catalog).next(out, kMaxBlockRecords);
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
