#include "analysis/survey.hpp"

namespace hvtrace::analysis {
namespace {

constexpr size_t kSlowest = 15;
constexpr size_t kSlowestOfOneName = 5;

bool longer(const SliceInfo& a, const SliceInfo& b) { return a.duration > b.duration; }

}  // namespace

void Survey::add_slice(const Event& event, Nanos duration) {
  const EventRole& role = begin_roles_.of(event);
  queues.add_slice(event, role, duration);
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
  queues.note_flow(event, role);
  if (role.switches) scheduled.insert(catalog.source_of(event.lane).machine);
  if (role.kind == EventKind::kSpan) add_slice(event, std::clamp(event.duration(), 0ns, kNever));
  if (role.kind == EventKind::kBegin) open_.begin(stack_of(catalog, event), event.schema).assign(event);
  if (role.kind != EventKind::kEnd) return;
  if (const auto* slice = open_.end(stack_of(catalog, event), event.schema).slice) {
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

Inquiry::Inquiry(const Catalog& whole, const Survey& survey)
    : threads_(catalog,
               [this](const ThreadChange& change) {
                 for (SliceSplit& split : splits) split.add(change);
               }),
      vcpus_(catalog, [this, split_by_kvm = has_kvm_events(whole)](VcpuInterval interval) {
        if (interval.state == VcpuState::kHypervisor && !split_by_kvm) interval.state = VcpuState::kInGuest;
        for (SliceSplit& split : splits) split.add(interval);
      }) {
  for (const SliceInfo& slice : survey.slowest()) {
    splits.emplace_back(whole, slice, survey.scheduled.contains(whole.source_of(slice.lane).machine));
  }
}

void Inquiry::add(const Event& event, const EventRole& role) {
  vcpus_.update({&event, 1});
  threads_.update(event, role);
  for (SliceSplit& split : splits) split.add(event, role);
}

void Inquiry::finish() {
  vcpus_.finish();
  for (SliceSplit& split : splits) split.finish();
}

}  // namespace hvtrace::analysis
