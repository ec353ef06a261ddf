// Everything in a trace that is not an event.
#pragma once

#include <array>
#include <string>
#include <variant>

#include "base/units.hpp"
#include "clock/clock_spec.hpp"
#include "record/schema.hpp"

namespace hvtrace {

struct TraceInfo {
  bool absolute_clock = false;
  Nanos start{};
  Nanos wall_clock_at_start{};      // Since 1970; 0 if unknown.
  Nanos wall_clock_error = kNever;  // How far that can be from the true date; kNever if unknown.

  static void members(auto& self, auto&& visit) {
    visit(self.absolute_clock, self.start, self.wall_clock_at_start, self.wall_clock_error);
  }
};

struct DiskName {
  DiskId disk{};
  std::string name;  // As in /sys/block: "vda".

  static void members(auto& self, auto&& visit) { visit(self.disk, self.name); }
};

// The release, the architecture and the host name are as uname gives them.
struct SystemInfo {
  std::string release;
  std::string architecture;
  uint32_t cpus = 0;
  std::vector<DiskName> disks{};
  std::string hostname{};

  static void members(auto& self, auto&& visit) {
    visit(self.release, self.architecture, self.cpus, self.disks, self.hostname);
  }
};

// One host's side of a live migration. Its times are on that host's continuous clock.
struct Migration {
  enum class Direction : uint8_t { kIn, kOut, kLast = kOut };

  Direction direction = Direction::kIn;
  Nanos ended{};          // When the hypervisor said that the VM had resumed here, or that it had left.
  Nanos paused{};         // Out: when it said that the VM had paused; -kNever if it did not.
  bool is_live = true;    // In: false if the VM came paused, and was resumed at some later time.
  ClockSample sample{};   // Of the guest's clock: the first here, or the last. Reading 0 if there is none.
  AgentId link{};         // The agent's part in the recording that the VM left; 0 if there was none.
  uint64_t received = 0;  // Out: the last frame of that link that this host took.

  static void members(auto& self, auto&& visit) {
    visit(self.direction, self.ended, self.paused, self.is_live, self.sample, self.link, self.received);
  }
};

inline constexpr size_t kMostMigrations = 16;

struct MachineInfo {
  MachineId id{};
  std::string name;
  SystemInfo system{};
  std::string uuid{};                   // Of a VM, where its manager gives one.
  std::vector<Migration> migrations{};  // The latest kMostMigrations, in order.

  static void members(auto& self, auto&& visit) {
    visit(self.id, self.name, self.system, self.uuid, self.migrations);
  }
};

// A collector is a source with no records: its watermark stands for sources that have yet to register.
enum class SourceRole : uint8_t { kCollector, kKernel, kProcess, kDevice, kLast = kDevice };

struct SourceInfo {
  SourceId id{};
  MachineId machine{};
  std::string name;
  SourceRole role = SourceRole::kProcess;
  Pid pid = kNoPid;
  ClockSpec clock{};
  Uid user = kNoUid;  // Whose process it is.

  static void members(auto& self, auto&& visit) {
    visit(self.id, self.machine, self.name, self.role, self.pid, self.clock, self.user);
  }
};

// Threads take turns on a thread lane; each record names its own. A source's first lane is for its markers.
enum class LaneKind : uint8_t { kMarkers, kThread, kCpu, kQueue, kLast = kQueue };

struct LaneSpec {
  LaneKind kind = LaneKind::kThread;
  std::string name{};
  uint32_t cpu = 0;
  // A guest that migrated cannot know whether its last host took the last frames, and sends them again. Each
  // such frame gets a lane of its own, so that a merge with that host's trace can leave out the doubles.
  AgentId resent_link{};
  uint64_t resent_frame = 0;

  static void members(auto& self, auto&& visit) {
    visit(self.kind, self.name, self.cpu, self.resent_link, self.resent_frame);
  }
};

struct LaneInfo {
  LaneId id{};
  SourceId source{};
  LaneSpec spec;

  static void members(auto& self, auto&& visit) { visit(self.id, self.source, self.spec); }
};

struct SchemaInfo {
  SchemaId id{};
  Schema schema;

  static void members(auto& self, auto&& visit) { visit(self.id, self.schema); }
};

// A process goes by the name of the thread whose id is the pid.
struct ThreadName {
  Tid tid{};
  Pid pid = kNoPid;
  std::string name;
  Pid parent = kNoPid;   // Of its process.
  std::string cgroup{};  // Its path in the hierarchy that has the CPU controller. Empty if unknown.

  // Withdraws the name of a thread that is long gone, so that a recording's memory stays fixed. Never stored.
  bool withdrawn() const { return pid == kNoPid && name.empty(); }

  bool operator==(const ThreadName&) const = default;
  static void members(auto& self, auto&& visit) {
    visit(self.tid, self.pid, self.name, self.parent, self.cgroup);
  }
};

struct ThreadInfo {
  MachineId machine{};
  ThreadName thread;

  static void members(auto& self, auto&& visit) { visit(self.machine, self.thread); }
};

// What became of the records that a source produced, by its writers' own count.
struct Ledger {
  uint64_t produced = 0;
  uint64_t written = 0;
  uint64_t lost = 0;
  uint64_t dropped_late = 0;
  uint64_t filtered = 0;
  uint64_t discarded = 0;
  uint64_t evicted = 0;
  uint64_t malformed = 0;
  // These two overlap with the fates above.
  uint64_t late = 0;
  uint64_t deferred = 0;

  // Records that are still on their way: 0 in a finished trace.
  uint64_t in_flight() const;

  bool operator==(const Ledger&) const = default;
  static void members(auto& self, auto&& visit) {
    visit(self.produced, self.written, self.lost, self.dropped_late, self.filtered, self.discarded,
          self.evicted, self.malformed, self.late, self.deferred);
  }
};

// The one table of ways for a record to miss the trace.
struct Fate {
  uint64_t Ledger::*count;
  std::string_view key;
  std::string_view explanation;
};
inline constexpr std::array<Fate, 6> kFates{{
    {&Ledger::lost, "lost",
     "were lost; where the cause is a full buffer, raise --buffer or record fewer events"},
    {&Ledger::dropped_late, "dropped_late",
     "came late and were dropped; use --late keep or raise --max-delay"},
    {&Ledger::filtered, "filtered", "were filtered out after collection"},
    {&Ledger::discarded, "discarded", "were speculative and were discarded"},
    {&Ledger::evicted, "evicted",
     "had left the ring, are in earlier files, or came while machines started or stopped"},
    {&Ledger::malformed, "malformed", "were malformed or had impossible times, and were rejected"},
}};

inline uint64_t Ledger::in_flight() const {
  uint64_t settled = written;
  for (const Fate& fate : kFates) settled += this->*fate.count;
  return produced - settled;
}

enum class Ending : uint8_t {
  kRunning,       // Not ended, as far as the file goes.
  kStopped,       // With the recording.
  kUnregistered,  // By its own choice.
  kDied,          // Without a word, but its buffers were read to their end.
  kVanished,      // With its buffers: it may have produced more than the ledger says.
  kExpelled,      // For breaking the protocol; likewise.
  kLast = kExpelled,
};

constexpr bool count_is_known(Ending ending) { return ending != Ending::kRunning && ending <= Ending::kDied; }
std::string_view name_of(Ending ending);

// A later status of a source replaces an earlier one.
struct SourceStatus {
  SourceId source{};
  Ledger ledger{};
  Ending ending = Ending::kRunning;
  Nanos max_error{};
  Nanos median_error{};
  std::string clock_method{};
  int64_t drift_ppb = 0;  // How much faster than declared its clock ran.
  uint64_t clock_breaks = 0;
  // Where KVM's exact offset was known and not used: how far the measured map was from it, as a median.
  Nanos measuring_error{};

  bool operator==(const SourceStatus&) const = default;
  static void members(auto& self, auto&& visit) {
    visit(self.source, self.ledger, self.ending, self.max_error, self.median_error, self.clock_method,
          self.drift_ppb, self.clock_breaks, self.measuring_error);
  }
};

// A point of a source's clock map, kept for audit: records are stored already converted.
struct ClockKnot {
  SourceId source{};
  Ticks ticks{};
  Nanos time{};  // On the clock that the map leads to.
  Nanos error{};

  static void members(auto& self, auto&& visit) { visit(self.source, self.ticks, self.time, self.error); }
};

// The host thread that runs one of a guest's CPUs. A guest that is started again has new ones.
struct VcpuInfo {
  MachineId machine{};
  uint32_t index = 0;  // From 0 with no gaps, as the guest numbers its CPUs; KVM's own ids can be sparse.
  Tid thread{};
  bool emulated = false;  // It has no KVM entries and exits.
  // Before this, the thread's id was another thread's. It is this vCPU until it exits, or until a later
  // definition for the same vCPU or the same thread begins.
  Nanos from = -kNever;
  MachineId host = kHostMachine;  // Whose thread it is. Only a merged trace has further hosts.

  bool operator==(const VcpuInfo&) const = default;
  static void members(auto& self, auto&& visit) {
    visit(self.machine, self.index, self.thread, self.emulated, self.from, self.host);
  }
};

// The order is part of the file format: only append.
using Definition = std::variant<TraceInfo, MachineInfo, SourceInfo, LaneInfo, SchemaInfo, ThreadInfo,
                                SourceStatus, ClockKnot, VcpuInfo>;

}  // namespace hvtrace
