#include <algorithm>
#include <bit>
#include <cstring>
#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>

#include "file/columns.hpp"

namespace hvtrace::hvt {
namespace {

constexpr size_t kMaxVarint = protozero::max_varint_length;
// Columns keep their memory from block to block, up to this much in all.
constexpr size_t kMaxSpareBytes = size_t{16} << 20;

// Events are coded in groups that stay in the first-level cache from one pass over them to the next.
constexpr size_t kGroupEvents = 128;
constexpr size_t kPayloadsAhead = 16;

// Records have waited for the horizon, and so have left the cache. This asks for memory a group ahead.
void prefetch_after(const void* address) {
  __builtin_prefetch(static_cast<const char*>(address) + kGroupEvents * sizeof(Event));
}

// Writes a varint, and may overwrite up to kMaxVarint bytes. The length of a noisy value cannot be predicted,
// so the bits are spread out with no branch on it.
[[gnu::always_inline]] inline char* put(char* at, uint64_t value) {
  if (value < 0x80) [[likely]] {
    *at = static_cast<char>(value);
    return at + 1;
  }
  if (value >> 56 != 0) [[unlikely]]
    return at + protozero::add_varint_to_buffer(at, value);
  uint64_t bytes = (value & 0x0fff'ffff) | (value >> 28 << 32);
  bytes = (bytes & 0x0000'3fff'0000'3fff) | (bytes & 0x0fff'c000'0fff'c000) << 2;
  bytes += bytes & 0x3f80'3f80'3f80'3f80;
  const auto last_byte = static_cast<unsigned>(63 - std::countl_zero(bytes | 1)) / 8;
  bytes |= 0x8080'8080'8080'8080 & ((uint64_t{1} << (8 * last_byte)) - 1);
  std::memcpy(at, &bytes, sizeof bytes);
  return at + last_byte + 1;
}

[[gnu::always_inline]] inline char* put_change(char* at, Word value, Word base) {
  return put(at, protozero::encode_zigzag64(static_cast<int64_t>(value - base)));
}

Word thread_of(const Event& event) { return static_cast<Word>(raw(event.tid)); }

// Whether the events differ only in their times and payloads, as those of a hot loop do.
bool all_alike(std::span<const Event> events) {
  const Event& first = events.front();
  return std::all_of(events.begin(), events.end(), [&](const Event& event) {
    return event.schema == first.schema && event.lane == first.lane && event.tid == first.tid &&
           event.error == first.error && event.route == first.route;
  });
}

void repeat_varint(ByteBuffer& column, uint64_t value, size_t times) {
  char* at = column.room(times * kMaxVarint);
  if (value < 0x80) return column.end_at(std::fill_n(at, times, static_cast<char>(value)));
  for (; times > 0; --times) at = put(at, value);
  column.end_at(at);
}

// N distinct values give up to N² deltas, so fields with few values are stored raw.
Base base_for(const Field& field) {
  if (field.name == "prev_pid") return Base::kOwnThread;
  if (field.name == "next_pid") return Base::kNextThread;
  const bool few = field.type == FieldType::kBool || !field.symbols.empty() || field.name.ends_with("pid") ||
                   field.name.ends_with("cpu");
  return few ? Base::kZero : Base::kPrevious;
}

// The kernel pairs prev_comm with prev_pid, and so on.
uint8_t key_for(const Field& field, const Schema& schema) {
  if (!field.name.ends_with("comm")) return 0;
  const auto key = schema.find(field.name.substr(0, field.name.size() - 4) + "pid");
  return key && !has_tail(schema.fields[*key].type) ? static_cast<uint8_t>(*key + 1) : 0;
}

}  // namespace

void ColumnEncoder::start_using(SchemaId schema) {
  const Schema& shape = catalog_.schema(schema);
  Table& table = tables_[raw(schema)];
  table = {.first_column = static_cast<uint32_t>(fields_used_),
           .fields = static_cast<uint8_t>(shape.fields.size()),
           .span = shape.kind == EventKind::kSpan,
           .used = true};
  fields_.resize(std::max(fields_.size(), fields_used_ + table.fields));
  for (uint8_t i = 0; i < table.fields; ++i) {
    const Field& field = shape.fields[i];
    FieldColumn& column = fields_[fields_used_++];
    column.bytes.clear();
    column.previous = 0;
    column.text = has_tail(field.type);
    column.coding = column.text ? key_for(field, shape) : raw(base_for(field));
    column.previous_mask = base_of(Base{column.coding}, ~Word{0}, 0);
    column.thread_mask = base_of(Base{column.coding}, 0, ~Word{0});
    table.has_text |= column.text;
    if (column.text && column.coding != 0) slots_.resize(TextSlot::kCount);
    if (!column.text && Base{column.coding} == Base::kNextThread) table.next_thread = i;
    fixed_[kCodings] << static_cast<char>(column.coding);
  }
}

inline void ColumnEncoder::add_text(FieldColumn& column, const Event& event, const Word* text, size_t bytes) {
  char* const at = column.bytes.room(kMaxVarint + bytes);
  if (column.coding != 0) {
    TextSlot& slot = slots_[TextSlot::of(event.payload[column.coding - 1], event.lane)];
    const Word* const end = text + words_for(bytes);
    if (slot.bytes == bytes && std::mismatch(text, end, slot_words_.data() + slot.first_word).first == end) {
      return column.bytes.end_at(put(at, 0));
    }
    slot = {static_cast<uint32_t>(slot_words_.size()), static_cast<uint32_t>(bytes)};
    slot_words_.insert(slot_words_.end(), text, end);
  }
  char* const start = put(at, bytes + (column.coding != 0 ? 1 : 0));
  column.bytes.end_at(std::copy_n(reinterpret_cast<const char*>(text), bytes, start));
}

size_t ColumnEncoder::add_fields(std::span<const Event> events) {
  size_t words = words_;
  size_t taken = 0;
  for (; taken < events.size() && words < kFullBlockWords; ++taken) {
    const Event& event = events[taken];
    prefetch_after(&event);
    __builtin_prefetch(events[std::min(taken + kPayloadsAhead, events.size() - 1)].payload);
    const Table& table = tables_[raw(event.schema)];
    if (!table.used) [[unlikely]]
      start_using(event.schema);
    const Word thread = thread_of(event);
    const Word* slot = event.payload;
    const Word* tail = slot + table.fields;
    for (FieldColumn& column : std::span(fields_).subspan(table.first_column, table.fields)) {
      const Word value = *slot++;
      if (column.text) {
        add_text(column, event, std::exchange(tail, tail + words_for(value)), value);
      } else {
        const Word base =
            (std::exchange(column.previous, value) & column.previous_mask) + (thread & column.thread_mask);
        column.bytes.end_at(put_change(column.bytes.room(kMaxVarint), value, base));
      }
    }
    words += event.payload_words;
  }
  words_ = words;
  return taken;
}

// All that it updates is in local variables, since a store of a byte could change any member.
void ColumnEncoder::add_fixed(std::span<const Event> events) {
  std::array<char*, kCodings> next{};
  for (size_t i = 0; i < next.size(); ++i) next[i] = fixed_[i].room(events.size() * kMaxVarint);
  auto [time_low, time_high, lanes, schemas, threads, errors] = next;
  Nanos time = last_start_;
  Nanos last{header_.last};
  const Table* const tables = tables_.data();
  LaneBase* const bases = lanes_.data();
  for (const Event& event : events) {
    const Table& table = tables[raw(event.schema)];
    const Word thread = thread_of(event);
    const auto error = static_cast<Word>(event.error.count());
    const LaneBase base =
        std::exchange(bases[raw(event.lane)],
                      {table.next_thread == kMaxFields ? thread : event.payload[table.next_thread], error});
    const auto step = static_cast<uint64_t>((event.time - std::exchange(time, event.time)).count());
    last = std::max(last, table.span ? time + event.duration() : time);
    // The low byte of a step in time is noise, and would spoil the coding of the rest.
    *time_low++ = static_cast<char>(step);
    time_high = put(time_high, step >> 8);
    lanes = put(lanes, uint64_t{raw(event.lane)} << 2 | raw(event.route));
    schemas = put(schemas, raw(event.schema));
    threads = put_change(threads, thread, base.tid);
    errors = put_change(errors, error, base.error);
  }
  for (size_t i = 0; char* end : {time_low, time_high, lanes, schemas, threads, errors})
    fixed_[i++].end_at(end);
  last_start_ = time;
  header_.last = last.count();
  header_.records += static_cast<uint32_t>(events.size());
}

// Codes a column at a time, with its state in registers. The events are alike, and like the one before them.
void ColumnEncoder::add_alike(std::span<const Event> events) {
  const Event& first = events.front();
  const Table& table = tables_[raw(first.schema)];
  char* time_low = fixed_[kTimeLow].room(events.size());
  char* time_high = fixed_[kTimeHigh].room(events.size() * kMaxVarint);
  Nanos time = last_start_;
  for (const Event& event : events) {
    const auto step = static_cast<uint64_t>((event.time - time).count());
    time = event.time;
    prefetch_after(&event);
    *time_low++ = static_cast<char>(step);
    time_high = put(time_high, step >> 8);
  }
  fixed_[kTimeLow].end_at(time_low);
  fixed_[kTimeHigh].end_at(time_high);
  repeat_varint(fixed_[kLane], uint64_t{raw(first.lane)} << 2 | raw(first.route), events.size());
  repeat_varint(fixed_[kSchema], raw(first.schema), events.size());
  repeat_varint(fixed_[kThread], 0, events.size());
  repeat_varint(fixed_[kError], 0, events.size());

  for (size_t field = 0; field < table.fields; ++field) {
    FieldColumn& column = fields_[table.first_column + field];
    const Word previous_mask = column.previous_mask;
    const Word thread = thread_of(first) & column.thread_mask;
    Word previous = column.previous;
    char* at = column.bytes.room(events.size() * kMaxVarint);
    for (const Event& event : events) {
      const Word value = event.payload[field];
      prefetch_after(event.payload);
      at = put_change(at, value, (std::exchange(previous, value) & previous_mask) + thread);
    }
    column.bytes.end_at(at);
    column.previous = previous;
  }

  Nanos last = std::max(Nanos{header_.last}, time);
  for (const Event& span : table.span ? events : events.first(0))
    last = std::max(last, span.time + span.duration());
  last_start_ = time;
  header_.last = last.count();
  header_.records += static_cast<uint32_t>(events.size());
  words_ += events.size() * table.fields;
}

size_t ColumnEncoder::add_group(std::span<const Event> events) {
  const Table& table = tables_[raw(events.front().schema)];
  const bool by_column = events.size() > 1 && table.used && !table.has_text &&
                         table.next_thread == kMaxFields &&
                         words_ + events.size() * table.fields < kFullBlockWords && all_alike(events);
  const size_t singly = add_fields(by_column ? events.first(1) : events);
  add_fixed(events.first(singly));
  if (!by_column) return singly;
  add_alike(events.subspan(1));
  return events.size();
}

size_t ColumnEncoder::add(std::span<const Event> events) {
  events = events.first(std::min(events.size(), kMaxBlockRecords - header_.records));
  if (events.empty()) return 0;
  tables_.resize(catalog_.schemas().size());
  lanes_.resize(catalog_.lanes().size());
  if (empty()) {
    last_start_ = events.front().time;
    header_.first = header_.last = last_start_.count();
  }
  size_t taken = 0;
  while (taken < events.size() && words_ < kFullBlockWords)
    taken += add_group(events.subspan(taken, std::min(kGroupEvents, events.size() - taken)));
  return taken;
}

std::span<const std::string_view> ColumnEncoder::parts() {
  parts_.assign(1, {});
  for (const ByteBuffer& column : fixed_) parts_.push_back(column.view());
  for (const FieldColumn& column : std::span(fields_).first(fields_used_))
    parts_.push_back(column.bytes.view());
  sizes_.clear();
  protozero::add_varint_to_buffer(&sizes_, words_);
  protozero::add_varint_to_buffer(&sizes_, parts_.size() - 1);
  for (size_t i = 1; i < parts_.size(); ++i) protozero::add_varint_to_buffer(&sizes_, parts_[i].size());
  parts_.front() = sizes_;
  return parts_;
}

void ColumnEncoder::clear() {
  for (ByteBuffer& column : fixed_) column.clear();
  size_t spare = 0;
  for (const FieldColumn& column : fields_) spare += column.bytes.capacity();
  if (spare > kMaxSpareBytes) fields_.clear();
  fields_used_ = 0;
  tables_.clear();
  lanes_.clear();
  slots_.clear();
  slot_words_.clear();
  header_ = {};
  words_ = 0;
}

}  // namespace hvtrace::hvt
