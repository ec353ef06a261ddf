#include "file/open_state.hpp"

#include <algorithm>

namespace hvtrace {
namespace {

// As deep as Perfetto shows.
constexpr size_t kMaxDepth = 512;

}  // namespace

void OpenState::update(std::span<const Event> events) {
  while (effects_.size() < catalog_.schemas().size()) {
    const Schema& schema = catalog_.schemas()[effects_.size()];
    effects_.push_back(schema.kind == EventKind::kBegin             ? Effect::kOpens
                       : schema.kind == EventKind::kEnd             ? Effect::kCloses
                       : schema.full_name() == "sched:sched_switch" ? Effect::kReplaces
                                                                    : Effect::kNone);
  }
  lanes_.resize(catalog_.lanes().size());
  for (const Event& event : events) {
    const Effect effect = effects_[raw(event.schema)];
    if (effect == Effect::kNone) continue;
    Lane& lane = lanes_[raw(event.lane)];
    if (std::exchange(lane.tid, event.tid) != event.tid || effect == Effect::kReplaces) {
      lane.open.clear();
      lane.too_deep = 0;
    }
    if (effect != Effect::kCloses && lane.open.size() < kMaxDepth) {
      lane.open.push(event);
    } else if (effect != Effect::kCloses) {
      ++lane.too_deep;
    } else if (lane.too_deep > 0) {
      --lane.too_deep;
    } else if (!lane.open.empty()) {
      lane.open.pop();
    }
  }
}

std::span<const Event> OpenState::events() {
  sorted_.clear();
  for (Lane& lane : lanes_) {
    const std::span<const Event> open = lane.open.events();
    sorted_.insert(sorted_.end(), open.begin(), open.end());
  }
  sort_by_time(sorted_);
  return sorted_;
}

}  // namespace hvtrace
