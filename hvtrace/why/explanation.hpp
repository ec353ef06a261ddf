// The answer to "why was this slow?", for text, JSON, pages and reports. All its text may come from a guest.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/units.hpp"

namespace hvtrace::why {

enum class Kind : uint8_t {
  kRunning,
  kCpuWait,
  kPreempted,
  kQuota,
  kHypervisor,
  kDisk,
  kNetwork,
  kMemory,
  kDevice,
  kTimer,
  kPaused,
  kUnknown,
};
inline constexpr size_t kKinds = 12;

constexpr std::string_view name_of(Kind kind) {
  constexpr std::string_view kNames[] = {"running",    "cpu_wait", "preempted", "quota",
                                         "hypervisor", "disk",     "network",   "memory",
                                         "device",     "timer",    "paused",    "unknown"};
  return kNames[raw(kind)];
}

// Indexed by Kind. Together they sum to a slice's duration.
struct KindTimes {
  std::array<Nanos, kKinds> own{};     // While the slice's thread ran or could have run.
  std::array<Nanos, kKinds> others{};  // While it slept.
};

struct NamedThread {
  std::string machine;
  std::string name;
  Pid pid = kNoPid;
  Tid tid = kNoTid;

  bool operator==(const NamedThread&) const = default;
};

struct FunctionTime {
  std::string name;
  double share = 0;  // Of its cause.
};

struct Cause {
  Kind kind = Kind::kUnknown;
  std::string machine;                    // The culprit's.
  std::string culprit;                    // The end of the chain: "vda of db1", "VM web2, running ffmpeg".
  std::string detail{};                   // What the culprit did: "was held back in QEMU".
  std::vector<NamedThread> via{};         // The threads on the way, from the one that the slice waited for.
  std::vector<FunctionTime> functions{};  // What ran, or where the thread slept. The largest first.
  Nanos time{};                           // For one slice, on average.
  double share = 0;                       // Of all causes in its list.
  bool inferred = false;                  // No event ties the steps together, but only their times.
};

struct Step {
  Nanos start{};
  Nanos duration{};
  uint32_t depth = 0;  // The number of waits between the slice's thread and this one.
  NamedThread thread;
  Kind kind = Kind::kUnknown;
  std::string culprit;
  std::string action{};            // What the thread does: "runs", "writes 8 KiB to vda".
  std::vector<NamedThread> via{};  // The `depth` threads that wait, from the slice's own inwards.
  bool inferred = false;
};

struct Argument {
  std::string name;
  std::variant<int64_t, uint64_t, double, std::string> value;
};

struct SlowSlice {
  std::string name;
  NamedThread thread;
  Nanos start{};
  Nanos duration{};
  bool open = false;  // It had not ended when the trace did.
  std::vector<Argument> arguments{};
  std::vector<Step> path{};  // In order, with no gap and no overlap.
};

// The chosen slices that began in one stretch of the trace.
struct LatencyBucket {
  Nanos start{};
  uint64_t count = 0;
  Nanos mean{};
  Nanos longest{};
};

struct StackTime {
  std::vector<std::string> frames;  // The outermost first, beginning with the machine and the program.
  Nanos time{};
};

struct KernelTime {
  std::string name;
  uint64_t count = 0;
  Nanos total{};
};

// A long time in which a device ran nothing.
struct GapAnswer {
  Nanos start{};
  Nanos duration{};
  NamedThread feeder{};  // It submitted the command that ended the gap.
  std::string inside{};  // The slice that it was in meanwhile, if any.
  Cause cause{};         // The largest.
  std::string clause{};  // All that, in words.
};

// With all the processes that use it.
struct DeviceAnswer {
  std::string machine;
  std::string name;
  uint64_t commands = 0;
  Nanos busy{};
  Nanos period{};  // From its first command to its last.
  Nanos queued_p50{};
  Nanos queued_p99{};
  std::vector<KernelTime> kernels{};  // The largest first.
  std::vector<GapAnswer> gaps{};      // The longest first.
};

// What the times of `causes` are.
enum class Ranking : uint8_t {
  kBeyondTypical,   // What the slowest slices took more than typical ones.
  kTotal,           // All that they took, since none stands out.
  kBeyondBaseline,  // What they took more than those of another trace. Typical ones, if `ranked` is 0.
  kBeyondQuick,     // What they took more than quick ones, since most are slow.
};

constexpr std::string_view name_of(Ranking ranking) {
  constexpr std::string_view kNames[] = {"beyond_typical", "total", "beyond_baseline", "beyond_quick"};
  return kNames[raw(ranking)];
}

// Times are on the trace's clock.
struct Explanation {
  std::string verdict;
  std::vector<std::string> caveats;  // What limits trust in it, and which option would have told more.

  std::string subject;  // "slice:query on db1".
  uint64_t slices = 0;
  Nanos p50{};
  Nanos p99{};
  Nanos baseline_p50{};
  Nanos baseline_p99{};
  Nanos trace_start{};
  Nanos wall_clock_at_start{};  // Since 1970, at `trace_start`; 0 if unknown.
  Nanos from{};                 // The part of the trace that was looked at.
  Nanos to{};

  Ranking ranking = Ranking::kTotal;
  size_t ranked = 0;          // How many slices `causes` are about.
  std::vector<Cause> causes;  // The largest first.
  std::vector<Cause> typical;
  std::vector<SlowSlice> slowest;      // The slowest first.
  std::vector<LatencyBucket> latency;  // At most 512, of one width, in order. Empty ones are left out.
  Nanos bucket_width{};
  std::vector<StackTime> stacks;      // Of the samples and sleeps on the slowest slices' paths.
  std::vector<DeviceAnswer> devices;  // The busiest first.
};

}  // namespace hvtrace::why
