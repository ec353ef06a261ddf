// Joins the halves of slices that belong to no thread, as Chrome JSON and FXT have them, into spans.
#pragma once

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
      if (waiting_.size() == kMaxWaiting) finish();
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
    waiting_.erase(partner);
  }

  // Halves that found no partner are kept as they are.
  void finish() {
    for (const auto& [key, half] : waiting_) stage_.add(half.record, half.draft);
    waiting_.clear();
  }

 private:
  static constexpr size_t kMaxWaiting = 65'536;
  static constexpr size_t kMaxTried = 16;

  struct Half {
    Staged record;
    Draft draft;
  };

  Stage& stage_;
  std::multimap<std::string, Half> waiting_;
  Draft joined_;
};

}  // namespace hvtrace::import
