// The calls that gave a device work or waited for it, kept until CUPTI delivers that work's records.
#pragma once

#include <deque>

#include "cuda/device.hpp"

namespace hvtrace::cuda {

// Any thread.
class Launches {
 public:
  enum class Kind : uint8_t { kKernel, kBlockingCopy, kOther };

  uint64_t flow_of(CallId call) const { return first_flow_ + static_cast<uint32_t>(call); }

  // `outer` is the runtime's call that made this one of the driver's, or else the call itself.
  void begin(CallId call, CallId outer, Kind kind, coproc::MachineTime time);
  // From now on a record is expected for it, so that a crash counts it as lost. Once is enough.
  void expect(CallId outer, Device& device, bool is_captured);
  void end(CallId outer, bool succeeded, coproc::MachineTime time);
  // A wait has returned: all that was launched there before it began is over.
  void add_wait(ContextId context, StreamId stream, coproc::MachineTime began, coproc::MachineTime ended);

  // Nothing if it was launched before the device's present recording.
  std::optional<Observed> match(const Work& work);
  // The recording ends, and CUPTI has delivered all that it has. A kernel with no record stays expected, and
  // so is counted as lost, unless CUPTI has counted drops itself. Other calls may have had nothing to do.
  void settle(Device& device, bool had_drops);

 private:
  // A launch is forgotten this many calls later. It takes 10 MiB.
  static constexpr size_t kKept = size_t{1} << 18;
  static constexpr size_t kMostWaits = 16'384;
  static constexpr size_t kMostWaitedStreams = 64;

  struct Launch {
    CallId call{};
    CallId outer{};
    coproc::MachineTime began{};  // 0 in a place that is empty.
    coproc::MachineTime ended{};  // 0 until it has returned.
    Device* device = nullptr;     // Null until it is known.
    uint32_t recording = 0;       // 0 if none was on.
    Kind kind = Kind::kOther;
    bool expected = false;
  };
  struct Wait {
    coproc::MachineTime began;
    coproc::MachineTime ended;
  };

  Launch* find(CallId call);
  static void withdraw(Launch& launch);
  coproc::MachineTime first_wait_after(ContextId context, StreamId stream, coproc::MachineTime time) const;

  const uint64_t first_flow_ = coproc::take_flows(uint64_t{1} << 32);
  const coproc::MachineTime loaded_ = coproc::machine_now();
  std::mutex mutex_;
  std::vector<Launch> launches_;                                      // By call, modulo kKept.
  std::map<std::pair<ContextId, StreamId>, std::deque<Wait>> waits_;  // In the order of their begins.
};

}  // namespace hvtrace::cuda
