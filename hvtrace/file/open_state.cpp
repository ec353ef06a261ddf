#include "file/open_state.hpp"

#include <algorithm>

#include "model/event_roles.hpp"

namespace hvtrace {
namespace {

constexpr size_t kManyOpenSlices = size_t{1} << 16;

}  // namespace

inline void OpenState::keep(Kept& kept, const Event& event) {
  kept.event.assign(event);
  kept.number = ++kept_count_;
}

// A thread's lane passes to another only when the thread has ended, so its slices never will. A thread that
// leaves a CPU comes back, and its slices stay open, unless there are so many that memory has to be bounded.
void OpenState::change_thread(Lane& lane, const Event& event) {
  const bool on_cpu = catalog_.lane(event.lane).spec.kind == LaneKind::kCpu;
  if (!on_cpu || slices_.open_count() > kManyOpenSlices) {
    slices_.abandon(stack_of(catalog_, event.lane, lane.tid));
  }
  lane.tid = event.tid;
}

void OpenState::update(std::span<const Event> events) {
  while (effects_.size() < catalog_.schemas().size()) {
    const EventRole role(catalog_.schemas()[effects_.size()]);
    effects_.push_back(role.kind == EventKind::kBegin ? Effect::kBegins
                       : role.kind == EventKind::kEnd ? Effect::kEnds
                       : role.switches                ? Effect::kSwitches
                                                      : Effect::kNone);
    any_effect_ |= effects_.back() != Effect::kNone;
  }
  if (!any_effect_) return;
  lanes_.resize(catalog_.lanes().size());

  for (const Event& event : events) {
    const Effect effect = effects_[raw(event.schema)];
    if (effect == Effect::kNone) continue;
    Lane& lane = lanes_[raw(event.lane)];
    if (effect == Effect::kSwitches) {
      keep(lane.last_switch, event);
      continue;
    }
    if (lane.tid != event.tid) [[unlikely]]
      change_thread(lane, event);
    const StackId stack = stack_of(catalog_, event);
    if (effect == Effect::kBegins) {
      keep(slices_.begin(stack, event.schema), event);
    } else {
      slices_.end(stack, event.schema);
    }
  }
}

void OpenState::forget_ended_programs() {
  std::vector<StackId> ended;
  slices_.for_each_open([&](const auto& slice) {
    const Event begin = slice.note.event.get();
    const SourceInfo& source = catalog_.source_of(begin.lane);
    if (source.pid != kNoPid && catalog_.status(source.id).ending != Ending::kRunning)
      ended.push_back(stack_of(catalog_, begin));
  });
  for (const StackId stack : ended) slices_.abandon(stack);
}

std::span<const Event> OpenState::events() {
  std::vector<const Kept*> all;
  slices_.for_each_open([&](const auto& slice) { all.push_back(&slice.note); });
  for (const Lane& lane : lanes_) {
    if (lane.last_switch.number != 0) all.push_back(&lane.last_switch);
  }
  std::sort(all.begin(), all.end(), [](const Kept* a, const Kept* b) {
    return std::pair(a->event.get().time, a->number) < std::pair(b->event.get().time, b->number);
  });
  sorted_.clear();
  for (const Kept* kept : all) sorted_.push_back(kept->event.get());
  return sorted_;
}

}  // namespace hvtrace
