#include <protozero/varint.hpp>

#include "file/columns.hpp"

namespace hvtrace::hvt {
namespace {

void expect(bool holds) {
  if (!holds) throw protozero::end_of_buffer_exception{};
}

struct Cursor {
  const char* next;
  const char* end;
  uint64_t previous = 0;

  uint64_t get() { return protozero::decode_varint(&next, end); }
  uint64_t get_change(uint64_t& base) {
    return base += static_cast<uint64_t>(protozero::decode_zigzag64(get()));
  }
  const char* take(uint64_t bytes) {
    expect(bytes <= static_cast<uint64_t>(end - next));
    return std::exchange(next, next + bytes);
  }
};

struct Table {
  Cursor* columns = nullptr;
  size_t fields = 0;
  uint64_t tail_mask = 0;
  bool span = false;
};

std::vector<Cursor> find_columns(Cursor content) {
  const uint64_t count = content.get();
  expect(count >= kFixedColumns && count <= static_cast<uint64_t>(content.end - content.next));
  std::vector<Cursor> columns(count);
  for (Cursor& column : columns) column.previous = content.get();
  for (Cursor& column : columns) {
    const char* start = content.take(column.previous);
    column = {start, content.next};
  }
  return columns;
}

// Returns the end of the payload.
Word* decode_payload(const Table& table, Word* payload, const Word* limit) {
  expect(table.fields <= static_cast<size_t>(limit - payload));
  Word* tail = payload + table.fields;
  for (size_t i = 0; i < table.fields; ++i) {
    Cursor& column = table.columns[i];
    if ((table.tail_mask >> i & 1) == 0) {
      payload[i] = column.get_change(column.previous);
    } else if (const uint64_t length = payload[i] = column.get(); length != 0) {
      expect(length <= kMaxStringBytes && words_for(length) <= static_cast<size_t>(limit - tail));
      tail[words_for(length) - 1] = 0;
      std::memcpy(tail, column.take(length), length);
      tail += words_for(length);
    }
  }
  return tail;
}

void decode(const BlockHeader& header, Cursor content, const Catalog& catalog, DecodedBlock& out) {
  constexpr auto kLimit = static_cast<uint64_t>(kNever.count());
  const uint64_t words = content.get();
  expect(words <= kMaxBlockWords && header.records <= kMaxBlockRecords);
  expect(header.first >= -kNever.count() && header.first <= header.last && header.last <= kNever.count());
  std::vector<Cursor> columns = find_columns(content);
  size_t next_column = kFixedColumns;
  std::vector<Table> tables(catalog.schemas().size());
  std::vector<LaneBase> lanes(catalog.lanes().size());
  out.words.resize(words);
  out.events.resize(header.records);
  Word* payload = out.words.data();
  const char* low_bytes = columns[kTimeLow].take(header.records);
  Nanos time{header.first};

  for (Event& event : out.events) {
    const uint64_t step = columns[kTimeHigh].get() << 8 | static_cast<uint8_t>(*low_bytes++);
    const uint64_t lane_and_route = columns[kLane].get();
    const uint64_t lane = lane_and_route >> 2;
    const uint64_t schema = columns[kSchema].get();
    expect(step <= static_cast<uint64_t>(header.last - time.count()) && lane < lanes.size() &&
           schema < tables.size() && (lane_and_route & 3) <= raw(Route::kLast));
    time += Nanos{static_cast<int64_t>(step)};
    const uint64_t tid = columns[kThread].get_change(lanes[lane].tid);
    const uint64_t error = columns[kError].get_change(lanes[lane].error);

    Table& table = tables[schema];
    if (table.columns == nullptr) {
      const Schema& shape = catalog.schemas()[schema];
      expect(shape.fields.size() <= columns.size() - next_column);
      table = {columns.data() + next_column, shape.fields.size(), shape.tail_mask(),
               shape.kind == EventKind::kSpan};
      next_column += table.fields;
    }
    Word* const end = decode_payload(table, payload, out.words.data() + words);
    expect(error <= kLimit + 1 && (!table.span || payload[0] <= kLimit));
    event = {time,
             Nanos{static_cast<int64_t>(error)},
             payload,
             LaneId{static_cast<uint32_t>(lane)},
             SchemaId{static_cast<uint32_t>(schema)},
             Tid{static_cast<int32_t>(tid)},
             static_cast<uint16_t>(end - payload),
             static_cast<Route>(lane_and_route & 3)};
    payload = end;
  }
}

}  // namespace

bool decode_columns(const BlockHeader& header, std::string_view content, const Catalog& catalog,
                    DecodedBlock& out) {
  try {
    decode(header, {content.data(), content.data() + content.size()}, catalog, out);
    return true;
  } catch (const protozero::exception&) {
    return false;
  }
}

}  // namespace hvtrace::hvt
