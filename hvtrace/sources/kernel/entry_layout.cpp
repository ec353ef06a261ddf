#include "sources/kernel/entry_layout.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace hvtrace {
namespace {

bool has_possible_size(const wire::Slot& slot) {
  if (slot.storage <= FieldStorage::kSigned)
    return std::has_single_bit(slot.size) && slot.size <= sizeof(Word);
  return slot.storage == FieldStorage::kInline || (slot.storage <= FieldStorage::kLast && slot.size == 4);
}

Word load_number(const char* bytes, uint32_t size, bool is_signed) {
  const Word value = size == 4   ? load_unaligned<uint32_t>(bytes)
                     : size == 8 ? load_unaligned<uint64_t>(bytes)
                     : size == 2 ? load_unaligned<uint16_t>(bytes)
                                 : load_unaligned<uint8_t>(bytes);
  const uint32_t unused = 64 - 8 * size;
  return is_signed ? static_cast<Word>(static_cast<int64_t>(value << unused) >> unused) : value;
}

}  // namespace

EntryLayout::EntryLayout(std::vector<wire::Slot> slots) : slots_(std::move(slots)) {
  if (slots_.size() > kMaxFields || !std::all_of(slots_.begin(), slots_.end(), has_possible_size))
    throw ProtocolError("the layout of a tracepoint is impossible");
  for (const wire::Slot& slot : slots_)
    least_bytes_ = std::max(least_bytes_, size_t{slot.offset} + slot.size);
}

template <class OnNumber, class OnBytes>
bool EntryLayout::visit_fields(std::string_view entry, OnNumber on_number, OnBytes on_bytes) const {
  if (entry.size() < least_bytes_) return false;
  // Real strings hardly overlap. Without this limit, 64 fields could each repeat the whole entry.
  size_t allowance = 2 * entry.size();
  for (const wire::Slot& slot : slots_) {
    const char* const place = entry.data() + slot.offset;
    if (slot.storage <= FieldStorage::kSigned) {
      on_number(slot.offset == kFlagsOffset
                    ? Word{raw(context_of_entry(entry))}
                    : load_number(place, slot.size, slot.storage == FieldStorage::kSigned));
      continue;
    }
    size_t start = slot.offset;
    size_t length = slot.size != 0 ? slot.size : entry.size() - start;
    if (slot.storage != FieldStorage::kInline) {
      start =
          load_unaligned<uint16_t>(place) + (slot.storage == FieldStorage::kRelative ? start + slot.size : 0);
      length = load_unaligned<uint16_t>(place + 2);
      if (start + length > entry.size()) return false;
    }
    if (length > allowance) return false;
    allowance -= length;
    const char* const bytes = entry.data() + start;
    length = std::min(length, kMaxStringBytes);
    on_bytes(bytes, slot.text ? ::strnlen(bytes, length) : length);
  }
  return true;
}

bool EntryLayout::decode(std::string_view entry, std::vector<Value>& values) const {
  values.clear();
  return visit_fields(
      entry, [&](Word number) { values.emplace_back(number); },
      [&](const char* bytes, size_t length) { values.emplace_back(std::string_view(bytes, length)); });
}

// The record is put together on the stack, so that the chunk grows in one step.
bool EntryLayout::append(std::string_view entry, Ticks ticks, LocalSchemaId schema, Chunk& chunk) const {
  constexpr size_t kSmallEntryBytes = 512;
  if (entry.size() > kSmallEntryBytes) [[unlikely]] {
    std::vector<Value> values;
    if (!decode(entry, values)) return false;
    chunk.append(ticks, {tid_of_entry(entry), schema}, values);
    return true;
  }
  // A field takes a slot and at most a word of padding, and the strings twice the entry at most.
  std::array<Word, kHeaderWords + 2 * kMaxFields + words_for(2 * kSmallEntryBytes)> record;
  Word* field = record.data() + kHeaderWords;
  Word* tail = field + slots_.size();
  const auto on_bytes = [&](const char* bytes, size_t length) {
    *field++ = length;
    tail[length / sizeof(Word)] = 0;
    std::memcpy(tail, bytes, length);
    tail += words_for(length);
  };
  if (!visit_fields(
          entry, [&](Word number) { *field++ = number; }, on_bytes))
    return false;
  record[0] = raw(ticks);
  record[1] = RecordHeader{tid_of_entry(entry), schema, static_cast<size_t>(tail - record.data())}.pack();
  chunk.words.insert(chunk.words.end(), record.data(), tail);
  ++chunk.count;
  return true;
}

}  // namespace hvtrace
