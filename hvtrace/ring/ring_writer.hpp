// The writing end of a lane's ring. One thread at a time; no locked instruction and no fence on x86.
#pragma once

#include <hvtrace/source.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/prefetch.hpp"
#include "ring/arena.hpp"

namespace hvtrace {

// What the writer must know of a schema. A span's duration is not among `fields`.
struct RecordLayout {
  LocalSchemaId schema{};
  uint32_t fields = 0;
  uint64_t tail_mask = 0;
};

// A record that is about to be written. It borrows its arguments.
class RecordDraft {
 public:
  RecordDraft(Ticks ticks, RecordHeader header, const RecordLayout& layout, const hvt_value* values,
              const Word* duration = nullptr)
      : ticks_(ticks), header_(header), layout_(layout), values_(values), duration_(duration) {
    header_.schema = layout.schema;
    header_.words = kHeaderWords + (duration != nullptr ? 1 : 0) + layout.fields;
    for (uint64_t mask = layout.tail_mask; mask != 0; mask &= mask - 1) {
      header_.words += words_for(length_of(values[std::countr_zero(mask)]));
    }
  }

  uint32_t words() const { return static_cast<uint32_t>(header_.words); }

  // Word i goes to out[(at + i) & wrap].
  void put(Word* out, uint32_t at = 0, uint32_t wrap = UINT32_MAX) const {
    const auto next = [&](Word word) { out[at++ & wrap] = word; };
    next(raw(ticks_));
    next(header_.pack());
    if (duration_ != nullptr) next(*duration_);
    for (uint32_t i = 0; i < layout_.fields; ++i) {
      next((layout_.tail_mask >> i & 1) != 0 ? length_of(values_[i]) : values_[i].word);
    }
    for (uint64_t mask = layout_.tail_mask; mask != 0; mask &= mask - 1) {
      const hvt_value& value = values_[std::countr_zero(mask)];
      const auto* bytes = static_cast<const char*>(value.data);
      size_t left = length_of(value);
      for (Word word = 0; left >= sizeof word; left -= sizeof word, bytes += sizeof word) {
        std::memcpy(&word, bytes, sizeof word);
        next(word);
      }
      if (left != 0) next(partial_word(bytes, left));
    }
  }

 private:
  // From 1 to 7 bytes, padded with zeros. Loads that may overlap cost much less than a call of memcpy.
  static Word partial_word(const char* bytes, size_t count) {
    static_assert(std::endian::native == std::endian::little);
    const auto in_place = [&](size_t offset, auto piece) {
      std::memcpy(&piece, bytes + offset, sizeof piece);
      return Word{piece} << (8 * offset);
    };
    if (count >= 4) return in_place(0, uint32_t{}) | in_place(count - 4, uint32_t{});
    return in_place(0, uint8_t{}) | in_place(count / 2, uint8_t{}) | in_place(count - 1, uint8_t{});
  }
  static size_t length_of(const hvt_value& value) {
    return value.data == nullptr ? 0 : std::min<size_t>(value.word, kMaxStringBytes);
  }

  Ticks ticks_;
  RecordHeader header_;
  RecordLayout layout_;
  const hvt_value* values_;
  const Word* duration_;
};

// How a writer wakes a collector that sleeps between flushes.
struct Doorbell {
  std::atomic<uint32_t>* collector_sleeps = nullptr;  // Null if there is no bell.
  void (*wake)(hvt_source* source) = nullptr;         // Safe in a signal handler.
  hvt_source* source = nullptr;

  void ring() const {
    if (collector_sleeps != nullptr && *collector_sleeps != 0 && collector_sleeps->exchange(0) != 0)
      wake(source);
  }
};

class RingWriter {
 public:
  RingWriter() = default;
  RingWriter(LaneControl& control, std::span<Word> ring, Doorbell bell = {})
      : control_(&control),
        ring_(ring.data()),
        mask_(static_cast<uint32_t>(ring.size() - 1)),
        position_(control.published.load(std::memory_order_relaxed)),
        straight_until_(position_.words),
        bell_(bell) {}

  LaneControl& control() const { return *control_; }
  const Doorbell& bell() const { return bell_; }
  void drop(uint64_t count = 1) const { control_->dropped.fetch_add(count, std::memory_order_relaxed); }

  // These two return false if there was no room; the records are then counted as dropped.
  bool write(Ticks ticks, RecordHeader header, const RecordLayout& layout, const hvt_value* values,
             const Word* duration = nullptr) {
    const RecordDraft draft(ticks, header, layout, values, duration);
    if (!reserve(draft.words(), 1)) return false;
    draft.put(ring_, position_.words, mask_);
    publish(draft.words(), 1);
    return true;
  }

  // All of `records` whole records, or none.
  bool append(std::span<const Word> words, uint32_t records) {
    if (!reserve(words.size(), records)) return false;
    uint32_t at = position_.words;
    for (const Word word : words) ring_[at++ & mask_] = word;
    publish(static_cast<uint32_t>(words.size()), records);
    return true;
  }

  // The fast way: if this many words are known to be free in one piece, fill next() and publish them.
  bool has_straight_room(uint32_t words) const { return words <= straight_until_ - position_.words; }
  Word* next() const { return ring_ + (position_.words & mask_); }
  // Fetches the part of the ring that is written soon. It left this core's cache during the last lap.
  static void prefetch_after(const Word* record) { prefetch_for_writing(record, 512); }
  void publish(uint32_t words, uint32_t records) {
    // Built as one word. If its halves were stored apart, loading them together would stall.
    static_assert(std::endian::native == std::endian::little);
    const auto next =
        std::bit_cast<RingPosition>(Word{position_.words + words} | Word{position_.records + records} << 32);
    position_ = next;
    control_->published.store(next, std::memory_order_release);
  }

 private:
  bool reserve(size_t words, uint32_t records) {
    if (words <= straight_until_ - position_.words) return true;
    const uint32_t room =
        control_->consumed.load(std::memory_order_acquire).words + mask_ + 1 - position_.words;
    const uint32_t part = (mask_ + 1) / kFillingParts;
    if (mask_ + 1 - room + words > part) bell_.ring();
    if (words > room) {
      drop(records);
      return false;
    }
    const uint32_t end = position_.words + static_cast<uint32_t>(words);
    // No more than a part, so that the writer comes back here while the ring fills.
    straight_until_ = end + std::min({room - static_cast<uint32_t>(words), mask_ + 1 - (end & mask_), part});
    return true;
  }

  LaneControl* control_ = nullptr;
  Word* ring_ = nullptr;
  uint32_t mask_ = 0;
  RingPosition position_;
  uint32_t straight_until_ = 0;  // From position_ to here the ring is free, and does not wrap.
  Doorbell bell_;
};

}  // namespace hvtrace
