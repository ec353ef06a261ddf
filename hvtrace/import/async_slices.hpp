// Joins the halves of slices that belong to no thread, as Chrome JSON and FXT have them, into spans.
#pragma once

#include "base/text.hpp"
#include "import/stage.hpp"

namespace hvtrace::import {

class AsyncSlices {
 public:
  explicit AsyncSlices(Stage& stage) : stage_(stage) {}

  // `draft` is a begin or an end, in either order. Halves match by their category, name and `id`.
  void add(const Staged& record, const Draft& draft, std::string_view id) {
    const std::string key = draft.category() + '\0' + draft.name() + '\0' + std::string(id);
    const bool ends = draft.kind() == EventKind::kEnd;
    const auto [first, last] = waiting_.equal_range(key);
    auto partner = last;
    // The nearest in time, among the newest few.
    size_t tried = 0;
    for (auto half = last; half != first && tried < kMaxTried; ++tried) {
      const Half& other = (--half)->second;
      const int64_t length = (raw(record.stamp) - raw(other.record.stamp)) * (ends ? 1 : -1);
      if (other.draft.kind() == draft.kind() || length < 0) continue;
      if (partner == last || length < std::abs(raw(record.stamp) - raw(partner->second.record.stamp)))
        partner = half;
    }
    if (partner == last) {
      if (waiting_bytes_ > kMaxWaitingBytes) {
        turned_away_ += waiting_.size();
        add_waiting();
      }
      waiting_bytes_ += bytes_of(key, draft);
      waiting_.emplace(key, Half{record, draft});
      return;
    }
    const Half own{record, draft};
    const Half& begin = ends ? partner->second : own;
    const Half& end = ends ? own : partner->second;
    joined_.start(draft.category(), draft.name(), EventKind::kSpan);
    joined_.set_duration(raw(end.record.stamp) - raw(begin.record.stamp));
    joined_.add_all(begin.draft);
    joined_.add_all(end.draft);
    stage_.add(begin.record, joined_);
    waiting_bytes_ -= bytes_of(key, partner->second.draft);
    waiting_.erase(partner);
  }

  // Halves that found no partner are kept as they are.
  void finish() {
    add_waiting();
    if (turned_away_ > 0) {
      stage_.warn("too many async slices were open at once, so " + format_count(turned_away_) +
                  " are kept as begins and ends, which pair by name and not by id");
    }
  }

 private:
  // About 150,000 halves.
  static constexpr size_t kMaxWaitingBytes = size_t{64} << 20;
  static constexpr size_t kMaxTried = 16;

  struct Half {
    Staged record;
    Draft draft;
  };

  // With its node in the map.
  static size_t bytes_of(const std::string& key, const Draft& draft) {
    return 160 + key.size() + draft.bytes();
  }

  void add_waiting() {
    for (const auto& [key, half] : waiting_) stage_.add(half.record, half.draft);
    waiting_.clear();
    waiting_bytes_ = 0;
  }

  Stage& stage_;
  std::multimap<std::string, Half> waiting_;
  size_t waiting_bytes_ = 0;
  uint64_t turned_away_ = 0;
  Draft joined_;
};

}  // namespace hvtrace::import
