// The writing end of a lane's ring. One thread at a time; no locked instruction and no fence on x86.
#pragma once

#include <hvtrace/source.h>

#include "ring/arena.hpp"

namespace hvtrace {

// What the writer must know of a schema. A span's duration is not among `fields`.
struct RecordLayout {
  LocalSchemaId schema{};
  uint32_t fields = 0;
  uint64_t tail_mask = 0;
};

class RingWriter {
 public:
  RingWriter() = default;
  RingWriter(LaneControl& control, std::span<Word> ring)
      : control_(&control), ring_(ring.data()), mask_(static_cast<uint32_t>(ring.size() - 1)) {}

  LaneControl& control() const { return *control_; }
  void drop(uint64_t count = 1) const { control_->dropped.fetch_add(count, std::memory_order_relaxed); }

  // False if there was no room; the record is then counted as dropped.
  [[gnu::always_inline]] bool write(Ticks ticks, RecordHeader header, const RecordLayout& layout,
                                    const hvt_value* values, const Word* duration = nullptr) {
    header.schema = layout.schema;
    header.words = kHeaderWords + (duration != nullptr ? 1 : 0) + layout.fields;
    for (uint64_t mask = layout.tail_mask; mask != 0; mask &= mask - 1) {
      header.words += words_for(length_of(values[std::countr_zero(mask)]));
    }
    const RingPosition start = control_->published.load(std::memory_order_relaxed);
    if (header.words > limit_ - start.words) [[unlikely]] {
      limit_ = control_->consumed.load(std::memory_order_acquire).words + mask_ + 1;
      if (header.words > limit_ - start.words) {
        drop();
        return false;
      }
    }

    Word* const ring = ring_;
    const uint32_t mask = mask_;
    uint32_t at = start.words;
    const auto put = [&](Word word) { ring[at++ & mask] = word; };
    put(raw(ticks));
    put(header.pack());
    if (duration != nullptr) put(*duration);
    if (layout.tail_mask == 0) [[likely]] {
      for (uint32_t i = 0; i < layout.fields; ++i) put(values[i].word);
    } else {
      at = put_with_tail(at, layout, values);
    }
    control_->published.store({at, start.records + 1}, std::memory_order_release);
    return true;
  }

 private:
  static size_t length_of(const hvt_value& value) {
    return value.data == nullptr ? 0 : std::min<size_t>(value.word, kMaxStringBytes);
  }

  uint32_t put_with_tail(uint32_t at, const RecordLayout& layout, const hvt_value* values) const {
    for (uint32_t i = 0; i < layout.fields; ++i) {
      ring_[at++ & mask_] = (layout.tail_mask >> i & 1) != 0 ? length_of(values[i]) : values[i].word;
    }
    for (uint64_t mask = layout.tail_mask; mask != 0; mask &= mask - 1) {
      const hvt_value& value = values[std::countr_zero(mask)];
      const size_t length = length_of(value);
      for (size_t done = 0; done < length; done += sizeof(Word)) {
        Word word = 0;
        std::memcpy(&word, static_cast<const char*>(value.data) + done, std::min(sizeof word, length - done));
        ring_[at++ & mask_] = word;
      }
    }
    return at;
  }

  LaneControl* control_ = nullptr;
  Word* ring_ = nullptr;
  uint32_t mask_ = 0;
  uint32_t limit_ = 0;  // There is known to be room up to this position.
};

}  // namespace hvtrace
