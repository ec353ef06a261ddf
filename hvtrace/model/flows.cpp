#include "model/flows.hpp"

#include <algorithm>

namespace hvtrace {
namespace {

constexpr size_t kFlowsPerGeneration = size_t{1} << 18;
constexpr size_t kMaxLinkedFlows = size_t{1} << 16;
constexpr size_t kMaxEarlierFlows = 256;

}  // namespace

bool FlowTracker::note(uint64_t flow, Nanos time) {
  if (newer_.size() == kFlowsPerGeneration) older_ = std::exchange(newer_, {});
  const auto [entry, is_new] = newer_.try_emplace(flow, time);
  if (!is_new) return false;
  const auto earlier = older_.find(flow);
  if (earlier != older_.end()) entry->second = earlier->second;
  return earlier == older_.end();
}

std::optional<Nanos> FlowTracker::start_of(uint64_t flow) const {
  for (const auto* flows : {&newer_, &older_}) {
    if (const auto found = flows->find(flow); found != flows->end()) return found->second;
  }
  return std::nullopt;
}

RequestTracker::RequestTracker(const Catalog& catalog, MachineId machine, Tid tid, Nanos start, uint64_t flow)
    : catalog_(catalog),
      thread_(thread_key(machine, tid)),
      start_(start),
      own_flow_(flow),
      helping_(catalog, kAnyDepth) {
  if (flow != 0) linked_.insert(flow);
}

// Whether another thread works for the slice at this event.
bool RequestTracker::helps(const Event& event, const EventRole& role, uint64_t thread, bool linked) {
  if (!linked && !helpers_.contains(thread)) return false;
  const StackId stack{thread};
  Nanos& until = helpers_[thread];
  if (!linked && helping_.open_on(stack).empty() && event.time >= until) {
    helpers_.erase(thread);
    return false;
  }
  if (linked) until = std::max(until, event.time + (role.kind == EventKind::kSpan ? event.duration() : 0ns));
  if (role.kind == EventKind::kBegin) helping_.begin(stack, event.schema);
  // An end of a slice from before the thread began to help also ends all that it began since.
  if (role.kind == EventKind::kEnd && helping_.end(stack, event.schema).slice == nullptr) {
    helping_.abandon(stack);
  }
  return true;
}

bool RequestTracker::update(const Event& event, const EventRole& role) {
  if (role.marker || (!role.flow && role.kind != EventKind::kBegin && role.kind != EventKind::kEnd)) {
    return false;
  }
  const uint64_t flow = role.flow_of(event);
  const bool linked = flow != 0 && linked_.contains(flow);
  if (catalog_.lane(event.lane).spec.kind == LaneKind::kQueue) {
    if (linked && flow != own_flow_) linked_.erase(flow);
    return linked;
  }

  const uint64_t thread = thread_key(catalog_.source_of(event.lane).machine, event.tid);
  if (thread != thread_ && !helps(event, role, thread, linked)) return false;
  if (flow == 0 || linked) return false;
  if (thread == thread_ && event.time < start_) {
    // A slice such as clFinish waits for what its thread started before it.
    earlier_.push_back(flow);
    if (earlier_.size() > kMaxEarlierFlows) {
      linked_.erase(earlier_.front());
      earlier_.pop_front();
    }
  }
  if (linked_.size() < kMaxLinkedFlows) linked_.insert(flow);
  return false;
}

}  // namespace hvtrace
