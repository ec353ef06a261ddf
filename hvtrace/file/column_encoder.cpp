#include <algorithm>
#include <protozero/varint.hpp>

#include "file/columns.hpp"

namespace hvtrace::hvt {
namespace {

constexpr size_t kMaxVarint = protozero::max_varint_length;

}  // namespace

inline void ColumnEncoder::Column::put(uint64_t value) {
  size += static_cast<size_t>(protozero::add_varint_to_buffer(bytes.data() + size, value));
}

inline void ColumnEncoder::Column::put_change(uint64_t value, uint64_t& base) {
  const uint64_t change = protozero::encode_zigzag64(static_cast<int64_t>(value - base));
  base = value;
  put(change);
}

void ColumnEncoder::start_using(SchemaId schema) {
  const Schema& shape = catalog_.schema(schema);
  Table& table = tables_[raw(schema)];
  table.columns.resize(shape.fields.size());
  table.tail_mask = shape.tail_mask();
  table.span = shape.kind == EventKind::kSpan;
  table.used = true;
  used_.push_back(schema);
}

size_t ColumnEncoder::add(std::span<const Event> events) {
  events = events.first(std::min(events.size(), kMaxBlockRecords - header_.records));
  if (events.empty()) return 0;
  tables_.resize(catalog_.schemas().size());
  lanes_.resize(catalog_.lanes().size());
  for (Column& column : fixed_) column.make_room(events.size() * kMaxVarint);
  if (empty()) {
    header_.first = header_.last = events.front().time.count();
    fixed_[kTimeLow].previous = static_cast<uint64_t>(header_.first);
  }

  size_t taken = 0;
  for (; taken < events.size() && words_ < kFullBlockWords; ++taken) {
    const Event& event = events[taken];
    Table& table = tables_[raw(event.schema)];
    if (!table.used) start_using(event.schema);

    // The low byte of a step in time is noise, and would spoil the coding of the rest.
    Column& low = fixed_[kTimeLow];
    const auto time = static_cast<uint64_t>(event.time.count());
    const uint64_t step = time - std::exchange(low.previous, time);
    low.bytes[low.size++] = static_cast<char>(step);
    fixed_[kTimeHigh].put(step >> 8);
    fixed_[kLane].put(uint64_t{raw(event.lane)} << 2 | raw(event.route));
    fixed_[kSchema].put(raw(event.schema));
    LaneBase& lane = lanes_[raw(event.lane)];
    fixed_[kThread].put_change(static_cast<uint64_t>(raw(event.tid)), lane.tid);
    fixed_[kError].put_change(static_cast<uint64_t>(event.error.count()), lane.error);

    const Word* slot = event.payload;
    const Word* tail = slot + table.columns.size();
    uint64_t tail_mask = table.tail_mask;
    for (Column& column : table.columns) {
      const Word value = *slot++;
      if ((tail_mask & 1) == 0) {
        column.make_room(kMaxVarint);
        column.put_change(value, column.previous);
      } else {
        column.make_room(kMaxVarint + value);
        column.put(value);
        std::memcpy(column.bytes.data() + column.size, tail, value);
        column.size += value;
        tail += words_for(value);
      }
      tail_mask >>= 1;
    }
    words_ += event.payload_words;
    header_.last = std::max(header_.last, (event.time + (table.span ? event.duration() : 0ns)).count());
  }
  header_.records += static_cast<uint32_t>(taken);
  return taken;
}

std::span<const std::string_view> ColumnEncoder::parts() {
  parts_.assign(1, {});
  for (const Column& column : fixed_) parts_.emplace_back(column.bytes.data(), column.size);
  for (const SchemaId schema : used_) {
    for (const Column& column : tables_[raw(schema)].columns)
      parts_.emplace_back(column.bytes.data(), column.size);
  }
  sizes_.size = 0;
  sizes_.make_room((parts_.size() + 1) * kMaxVarint);
  sizes_.put(words_);
  sizes_.put(parts_.size() - 1);
  for (size_t i = 1; i < parts_.size(); ++i) sizes_.put(parts_[i].size());
  parts_.front() = {sizes_.bytes.data(), sizes_.size};
  return parts_;
}

void ColumnEncoder::clear() {
  const auto reset = [](Column& column) { column.size = column.previous = 0; };
  std::for_each(fixed_.begin(), fixed_.end(), reset);
  for (const SchemaId schema : used_) {
    Table& table = tables_[raw(schema)];
    std::for_each(table.columns.begin(), table.columns.end(), reset);
    table.used = false;
  }
  used_.clear();
  lanes_.clear();
  header_ = {};
  words_ = 0;
}

}  // namespace hvtrace::hvt
