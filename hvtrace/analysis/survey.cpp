#include "analysis/survey.hpp"

namespace hvtrace::analysis {
namespace {

constexpr size_t kSlowest = 15;
constexpr size_t kSlowestOfOneName = 5;

bool longer(const SliceInfo& a, const SliceInfo& b) { return a.duration > b.duration; }

}  // namespace

void Survey::write(const SharedBatch& batch) {
  catalog = batch->catalog;
  for (const std::span<const Event> events : {batch->side, batch->events}) {
    for (const Event& event : events) add(event, roles_.of(event));
  }
}

void Survey::add_slice(const Event& event, Nanos duration) {
  const EventRole& role = begin_roles_.of(event);
  if (catalog.lane(event.lane).spec.kind == LaneKind::kQueue) return;
  slowest_.resize(catalog.schemas().size());
  std::vector<SliceInfo>& kept = slowest_[raw(event.schema)];
  const SliceInfo slice{event.schema, event.lane, event.tid, event.time, duration, role.flow_of(event)};
  if (kept.size() == kSlowestOfOneName && !longer(slice, kept.back())) return;
  kept.insert(std::upper_bound(kept.begin(), kept.end(), slice, longer), slice);
  if (kept.size() > kSlowestOfOneName) kept.pop_back();
}

void Survey::add(const Event& event, const EventRole& role) {
  vcpus.add(event, role);
  if (role.kind == EventKind::kSpan) add_slice(event, std::clamp(event.duration(), 0ns, kNever));
  if (role.kind == EventKind::kBegin) open_.begin(stack_of(catalog, event), event.schema).assign(event);
  if (role.kind != EventKind::kEnd) return;
  const auto* slice = open_.end(stack_of(catalog, event), event.schema).slice;
  if (slice != nullptr && !is_missed_end(catalog.schema(event.schema))) {
    const Event begin = slice->note.get();
    add_slice(begin, event.time - begin.time);
  }
}

std::vector<SliceInfo> Survey::slowest() const {
  std::vector<SliceInfo> all;
  for (const std::vector<SliceInfo>& kept : slowest_) all.insert(all.end(), kept.begin(), kept.end());
  std::stable_sort(all.begin(), all.end(), longer);
  // Schemas with other fields can share a name.
  std::map<std::string, size_t> taken;
  std::vector<SliceInfo> chosen;
  for (const SliceInfo& slice : all) {
    if (chosen.size() == kSlowest) break;
    if (++taken[catalog.schema(slice.schema).full_name()] <= kSlowestOfOneName) chosen.push_back(slice);
  }
  return chosen;
}

}  // namespace hvtrace::analysis
