// Records that wait outside the rings until it is known whether they are wanted.
#pragma once

#include <memory>

#include "sdk/registry.hpp"

// Used by one thread at a time, with its lane's `writing` flag raised.
struct hvt_speculation {
 public:
  enum class Verdict : uint8_t { kOpen, kCommitted, kDiscarded };

  explicit hvt_speculation(size_t bytes)
      : capacity_(std::min(bytes, hvtrace::kMaxRingBytes) / sizeof(hvtrace::Word)),
        words_(std::make_unique_for_overwrite<hvtrace::Word[]>(capacity_)) {}

  // Forgets what belongs to another recording than that of `epoch`.
  void follow(hvtrace::sdk::Epoch epoch) {
    if (!same_recording(std::exchange(epoch_, epoch), epoch)) clear();
  }

  // These two return false if the record is not kept.
  bool add(const hvtrace::RecordDraft& draft) {
    hvtrace::Word* const place = make_room(draft.words());
    if (place != nullptr) draft.put(place);
    return place != nullptr;
  }
  bool add(std::span<const hvtrace::Word> record) {
    hvtrace::Word* const place = make_room(record.size());
    if (place != nullptr) std::copy(record.begin(), record.end(), place);
    return place != nullptr;
  }
  void add_dropped() { ++offered_; }
  void clear() {
    used_ = 0;
    kept_ = 0;
    offered_ = 0;
  }

  std::span<const hvtrace::Word> words() const { return {words_.get(), used_}; }
  uint32_t kept() const { return kept_; }
  // With those that found no room, and those that came after it was discarded.
  uint64_t offered() const { return offered_; }

  Verdict verdict = Verdict::kOpen;

 private:
  hvtrace::Word* make_room(size_t words) {
    ++offered_;
    if (verdict == Verdict::kDiscarded || words > capacity_ - used_) return nullptr;
    ++kept_;
    return &words_[std::exchange(used_, used_ + words)];
  }

  size_t capacity_;
  std::unique_ptr<hvtrace::Word[]> words_;
  size_t used_ = 0;
  uint32_t kept_ = 0;
  uint64_t offered_ = 0;
  hvtrace::sdk::Epoch epoch_ = hvtrace::sdk::kDisabled;
};
