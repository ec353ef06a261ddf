// All that the trackers say about one window of a trace, kept so that a walk can look back and forth in it.
#pragma once

#include <map>
#include <unordered_map>

#include "model/block_requests.hpp"
#include "model/device_ids.hpp"
#include "model/thread_states.hpp"
#include "model/vcpu_interval.hpp"
#include "model/wakeups.hpp"
#include "why/periods.hpp"
#include "why/thread_ref.hpp"

namespace hvtrace::why {

// Indices into a timeline's tables.
enum class WakeupId : uint32_t { kNone = UINT32_MAX };
enum class RequestId : uint32_t { kNone = UINT32_MAX };
enum class TextId : uint32_t { kNone = UINT32_MAX };
enum class FramesId : uint32_t { kNone = UINT32_MAX };

inline constexpr uint32_t kNoCpu = UINT32_MAX;

// A thread in one state. A thread's stretches follow each other with no gap.
struct Stretch {
  Nanos start{};
  Nanos end = kNever;
  Nanos error{};  // Of the record that began it.
  uint32_t cpu = kNoCpu;
  WakeupId wakeup = WakeupId::kNone;  // The one that ended this sleep, or began this wait for a CPU.
  FramesId frames = FramesId::kNone;  // Where it went to sleep.
  ThreadState state = ThreadState::kUnknown;
  bool blocked = false;    // Asleep in state D.
  bool throttled = false;  // Runnable, but out of quota.
};

struct Wakeup {
  Nanos time{};
  Tid waker{};  // The thread that was on the CPU, whatever the reason.
  Tid woken{};
  uint32_t cpu = 0;
  RequestId request = RequestId::kNone;
  TextId interrupt = TextId::kNone;
  WakeReason reason = WakeReason::kUnknown;
};

struct Sample {
  Nanos time{};
  Nanos period{};
  FramesId frames = FramesId::kNone;
};

struct NamedPeriod {
  Nanos start{};
  Nanos end{};
  SchemaId schema{};
};

struct ThreadSlice : NamedPeriod {
  uint64_t flow = 0;
  bool waits_for_device = false;
};

struct ThreadLine {
  std::vector<Stretch> stretches;
  std::vector<Period> reclaiming;
  // Its waits for devices; or all, in a window that has an idle gap to explain.
  std::vector<ThreadSlice> slices;
  std::vector<Period> device_waits;  // Those waits, in order and with no overlap.
  std::vector<Sample> samples;
  // For a vCPU's thread: when it told its guest that a missing page had come.
  std::vector<Nanos> pages_ready;
  std::string name;          // As the scheduler gave it.
  std::string quota_cgroup;  // The one that throttled it.
  QuotaSample quota;
};

// A thread's hold on a CPU. 0 is the idle task.
struct Turn {
  Nanos start{};
  Nanos end = kNever;
  Tid thread{};
};

struct VcpuStretch {
  Nanos start{};
  Nanos end{};
  TextId exit_reason = TextId::kNone;
  VcpuState state = VcpuState::kIdle;
};

struct MachineLine {
  std::unordered_map<Tid, ThreadLine> threads;
  std::map<uint32_t, std::vector<Turn>> cpus;
  std::map<uint32_t, std::vector<VcpuStretch>> vcpus;  // Of a guest.
  std::vector<Wakeup> wakeups;                         // In order of time.
  std::vector<BlockRequest> requests;                  // In the order of their starts, where those are known.
};

struct DeviceCommand {
  Nanos start{};
  Nanos end{};
  Nanos queued{};
  SchemaId schema{};
  LaneId lane{};
  DeviceId device{};
  ThreadRef submitter{};
  uint64_t flow = 0;
  bool from_kernel = false;            // Else from a layer or a driver.
  std::vector<size_t> for_subjects{};  // Those whose flows led to it.
};

struct Timeline {
  // Each is empty where there is nothing.
  const ThreadLine& thread(const ThreadRef& thread) const;
  const std::vector<Turn>& turns(MachineId machine, uint32_t cpu) const;
  const std::vector<VcpuStretch>& vcpu(MachineId machine, uint32_t index) const;
  std::string_view text(TextId id) const { return id == TextId::kNone ? std::string_view() : texts[raw(id)]; }
  std::span<const std::string> frames(FramesId id) const;

  const Wakeup* wakeup(MachineId machine, WakeupId id) const;
  // The thread's sleeps that ended within the period, the latest first, and at most `most`.
  std::vector<const Wakeup*> wakeups_of(const ThreadRef& ref, Period period, size_t most) const;

  // The sleep that the thread went back to after this wake-up, if it only looked around in between.
  const Stretch* sleep_resumed(const ThreadRef& ref, const Wakeup& wakeup) const;

  // `later` is the window that follows this one. It tells how the sleeps that are open here ended, and the
  // states of the threads that have no record here.
  void continue_with(const Timeline& later);
  // Keeps only what continue_with() needs for a window that ends at `time`.
  void shrink_to(Nanos time);

  Period window{};
  Catalog catalog;
  std::vector<MachineLine> machines;
  std::vector<DeviceCommand> commands;                   // In the order of their starts.
  std::map<LaneId, std::vector<NamedPeriod>> labels;     // The innermost at each time, in order.
  std::multimap<Nanos, ThreadRef> spanless_submissions;  // Calls whose commands have no span in the window.
  std::vector<std::string> texts;
  std::vector<std::vector<std::string>> stacks;  // The innermost frame first.
};

}  // namespace hvtrace::why
