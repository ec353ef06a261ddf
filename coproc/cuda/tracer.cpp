#include "cuda/tracer.hpp"

#include <algorithm>
#include <utility>

namespace hvtrace::cuda {
namespace {

using namespace std::chrono_literals;

// For the helper thread, in each round and in the last.
constexpr coproc::MachineTime kFlushPatience = 50ms;
constexpr coproc::MachineTime kLastFlushPatience = 5s;

// CUPTI's buffer callbacks take no argument of ours.
Tracer* the_tracer = nullptr;

}  // namespace

std::string Tracer::start() {
  the_tracer = this;
  // Before any kind is enabled. Otherwise times are on the wall clock, which can be set.
  CUptiResult result =
      cupti.ActivityRegisterTimestampCallback([] { return static_cast<uint64_t>(hvt_now()); });
  const auto lend = [](uint8_t** bytes, size_t* size, size_t* most_records) {
    *bytes = the_tracer->buffers_.lend();
    *size = *bytes != nullptr ? ActivityBuffers::kBytes : 0;
    *most_records = 0;
  };
  const auto take_back = [](CUcontext, uint32_t, uint8_t* bytes, size_t, size_t valid_bytes) {
    the_tracer->buffers_.take_back(bytes, the_tracer->recording_devices().empty() ? 0 : valid_bytes);
  };
  if (result == CUPTI_SUCCESS) result = cupti.ActivityRegisterCallbacks(lend, take_back);
  for (const CUpti_ActivityKind kind : kActivityKinds) {
    if (result == CUPTI_SUCCESS) result = cupti.ActivityEnable(kind);
  }
  if (result == CUPTI_SUCCESS) return {};
  for (const CUpti_ActivityKind kind : kActivityKinds) cupti.ActivityDisable(kind);
  return "CUPTI cannot record this device's work (" + cupti.describe(result) + ")";
}

Device& Tracer::device(DeviceId id) {
  const auto known = [&]() -> Device* {
    const std::lock_guard lock(mutex_);
    const auto found = devices_.find(id);
    return found != devices_.end() ? found->second : nullptr;
  };
  if (Device* found = known()) return *found;
  const bool was_in_own_call = std::exchange(in_own_call, true);
  const std::string name = source_name(id);
  in_own_call = was_in_own_call;

  const std::lock_guard registering(registering_);
  if (Device* found = known()) return *found;
  auto* const made = new Device(name, {[this] { helper_.run(kFlushPatience); }, [this, id] { finish(id); }});
  coproc::Source::close_all_at_exit();
  const std::lock_guard lock(mutex_);
  return *(devices_[id] = made);
}

std::vector<Device*> Tracer::recording_devices() {
  std::vector<Device*> found;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, device] : devices_) {
    if (device->source().recording()) found.push_back(device);
  }
  return found;
}

// CUPTI's count starts anew each time that it is read, and does not say whose records they were.
void Tracer::count_drops(std::span<Device* const> devices) {
  size_t dropped = 0;
  if (cupti.ActivityGetNumDroppedRecords(nullptr, 0, &dropped) != CUPTI_SUCCESS || dropped == 0) return;
  coproc::Source::count_lost(devices.front()->unknown_stream(), dropped);
  last_drop_ = coproc::machine_now();
}

// A plain flush holds back any buffer with unfinished work. A forced one gives such work with no end, and
// never again, so it is only for the end of a recording.
void Tracer::collect() {
  in_own_call = true;
  // The helper may come to this after the process has begun to exit.
  if (recording_devices().empty()) return;
  const bool forced = force_.exchange(false);
  cupti.ActivityFlushAll(forced ? CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0);
  std::vector<ActivityBuffers::Buffer> delivered = buffers_.take_delivered();
  std::vector<Work> all;
  for (const ActivityBuffers::Buffer& buffer : delivered) read_work(cupti, buffer, all);
  std::vector<Device*> touched;
  for (const Work& work : all) {
    Device& own = device(work.device);
    const std::optional<Observed> observed = own.source().recording() ? launches.match(work) : std::nullopt;
    if (!observed) continue;
    own.add(work, *observed, forced);
    if (std::ranges::count(touched, &own) == 0) touched.push_back(&own);
  }
  for (Device* one : touched) one->write_added();
  buffers_.reuse(std::move(delivered));
  if (const std::vector<Device*> devices = recording_devices(); !devices.empty()) count_drops(devices);
}

// If the flush hangs, what it holds stays expected, and so is counted as lost.
void Tracer::finish(DeviceId id) {
  force_ = true;
  if (!helper_.run(kLastFlushPatience)) return;
  Device& ending = device(id);
  launches.settle(ending, last_drop_.load() > ending.source().recording_since());
}

}  // namespace hvtrace::cuda
