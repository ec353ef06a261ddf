#include "cuda/launches.hpp"

#include <algorithm>
#include <utility>

namespace hvtrace::cuda {

using coproc::MachineTime;

Launches::Launch* Launches::find(CallId call) {
  const size_t place = static_cast<uint32_t>(call) % kKept;
  const bool is_there =
      place < launches_.size() && launches_[place].call == call && launches_[place].began != MachineTime{};
  return is_there ? &launches_[place] : nullptr;
}

void Launches::withdraw(Launch& launch) {
  if (std::exchange(launch.expected, false) && launch.recording == launch.device->source().recording_number())
    coproc::Source::expect_more(launch.device->unknown_stream(), -1);
}

void Launches::begin(CallId call, CallId outer, Kind kind, MachineTime time) {
  const size_t place = static_cast<uint32_t>(call) % kKept;
  const std::lock_guard lock(mutex_);
  if (place >= launches_.size()) launches_.resize(place + 1);
  withdraw(launches_[place]);
  launches_[place] = {.call = call, .outer = outer, .began = time, .kind = kind};
}

void Launches::expect(CallId outer, Device& device, bool is_captured) {
  const std::lock_guard lock(mutex_);
  Launch* launch = find(outer);
  if (launch == nullptr || launch->device != nullptr) return;
  launch->device = &device;
  if (!device.source().recording()) return;
  launch->recording = device.source().recording_number();
  launch->expected = !is_captured;
  if (launch->expected) coproc::Source::expect_more(device.unknown_stream(), 1);
}

void Launches::end(CallId outer, bool succeeded, MachineTime time) {
  const std::lock_guard lock(mutex_);
  Launch* launch = find(outer);
  if (launch == nullptr) return;
  launch->ended = time;
  if (!succeeded) withdraw(*launch);
}

void Launches::add_wait(ContextId context, StreamId stream, MachineTime began, MachineTime ended) {
  const std::lock_guard lock(mutex_);
  // To forget a wait only widens a bound.
  if (waits_.size() == kMostWaitedStreams && !waits_.contains({context, stream}))
    waits_.erase(
        std::ranges::min_element(waits_, {}, [](const auto& one) { return one.second.back().ended; }));
  std::deque<Wait>& waits = waits_[{context, stream}];
  if (!waits.empty() && began < waits.back().began) return;
  if (waits.size() == kMostWaits) waits.pop_front();
  waits.push_back({began, ended});
}

MachineTime Launches::first_wait_after(ContextId context, StreamId stream, MachineTime time) const {
  const auto waits = waits_.find({context, stream});
  if (waits == waits_.end()) return MachineTime::max();
  const auto wait = std::ranges::lower_bound(waits->second, time, {}, &Wait::began);
  return wait != waits->second.end() ? wait->ended : MachineTime::max();
}

std::optional<Observed> Launches::match(const Work& work) {
  const std::lock_guard lock(mutex_);
  const Launch* inner = find(work.call);
  Launch* launch = inner != nullptr ? find(inner->outer) : nullptr;
  // It is long forgotten, or the device launched it by itself.
  if (launch == nullptr) return Observed{0, loaded_, work.delivered};
  if (launch->device != nullptr && launch->recording != launch->device->source().recording_number())
    return std::nullopt;
  withdraw(*launch);

  Observed observed{flow_of(launch->call), inner->began, work.delivered};
  if (launch->ended == MachineTime{}) return observed;
  const auto no_later_than = [&](MachineTime time) {
    observed.seen_over = std::min(observed.seen_over, time);
  };
  no_later_than(first_wait_after(work.context, StreamId::kAll, launch->ended));
  // A graph's nodes run on streams of the driver's choosing.
  if (work.graph == 0) no_later_than(first_wait_after(work.context, work.stream, launch->ended));
  // Other copies can return as soon as their data is staged.
  if (launch->kind == Kind::kBlockingCopy && work.copies_to_host) no_later_than(launch->ended);
  return observed;
}

void Launches::settle(Device& device, bool had_drops) {
  const std::lock_guard lock(mutex_);
  for (Launch& launch : launches_) {
    if (launch.device == &device && (had_drops || launch.kind != Kind::kKernel)) withdraw(launch);
  }
}

}  // namespace hvtrace::cuda
