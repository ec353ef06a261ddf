// What the merger and a collector say to each other. The host's collector is handed the same structs that a
// guest's gets in frames. docs/wire-protocol.md has the order of events. The variants only grow at their
// ends.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "base/cycle_counter.hpp"
#include "record/definitions.hpp"
#include "record/record.hpp"

namespace hvtrace::wire {

// Raised for additions too, so that a peer can tell what the other understands. Version 2 has static probes,
// samples, the listing of a file's probes, and Starting. Version 3 hands a recording over in a migration.
inline constexpr uint32_t kVersion = 3;

inline constexpr std::string_view kAgentPortName = "org.hvtrace.agent.0";

inline constexpr uint32_t kAgentVsockPort = 4856;

// A random number that names a recording's link to one guest.
enum class LinkId : uint64_t {};
using hvtrace::AgentId;

// ---- To a collector ----

// Opens a link or resumes it. The host repeats it until it is answered, and after any silence or gap.
struct Hello {
  uint32_t version = kVersion;
  AgentId agent{};           // The one that `received` is about; 0 at first.
  uint64_t received = 0;     // The last numbered frame that arrived in order.
  Nanos sent{};              // On the host's continuous clock.
  bool takes_pages = false;  // The host decodes Layout and Pages.
  // How many programs it takes at a time. A host of release 1.0 does not say.
  uint32_t most_programs = 1000;
  bool takes_over = false;  // The VM has migrated to this host, which wants the recording that is under way.

  static void members(auto& self, auto&& visit) {
    visit(self.version, self.agent, self.received, self.sent, self.takes_pages, self.most_programs,
          self.takes_over);
  }
};

// Tracepoints whose field `field` holds a device's ticks.
struct DeviceSpec {
  std::string name;
  std::string pattern;
  std::string field;
  ClockSpec clock{ClockOwner::kSource};

  bool operator==(const DeviceSpec&) const = default;
  static void members(auto& self, auto&& visit) { visit(self.name, self.pattern, self.field, self.clock); }
};

// Any machine that has none of these is recorded whole.
struct MachineProcess {
  std::string machine = "host";
  Pid pid = kNoPid;

  bool operator==(const MachineProcess&) const = default;
  static void members(auto& self, auto&& visit) { visit(self.machine, self.pid); }
};

// All that is wanted from now on. One with a higher serial number replaces it, with no gap.
struct Start {
  std::vector<std::string> patterns;
  bool kernel = true;
  uint64_t buffer_bytes = uint64_t{4} << 20;  // For each CPU, and each thread of an application.
  std::vector<DeviceSpec> devices{};
  uint64_t serial = 0;
  std::vector<MachineProcess> processes{};
  std::vector<Uid> users{};           // Only their processes. Empty for all.
  std::vector<uint32_t> cpus{};       // Of the host's kernel. Empty for all.
  std::vector<std::string> probes{};  // As for --probe.
  std::vector<std::string> stacks{};  // Patterns of the tracepoints that get a kernel stack.
  std::string where{};                // A condition. Events that are sure to fail it need not be recorded.
  bool trace_self = false;            // Keep hvtrace's own system calls.
  std::vector<std::string> slices{};  // As for --slice.
  uint32_t profile_hz = 0;            // Samples of stacks on each CPU in a second.

  bool operator==(const Start&) const = default;
  static void members(auto& self, auto&& visit) {
    visit(self.patterns, self.kernel, self.buffer_bytes, self.devices, self.serial, self.processes,
          self.users, self.cpus, self.probes, self.stacks, self.where, self.trace_self, self.slices,
          self.profile_hz);
  }
};

struct Flush {
  uint64_t round = 0;

  static void members(auto& self, auto&& visit) { visit(self.round); }
};

struct Ping {
  uint64_t number = 0;
  bool more = false;        // Another follows at once, so the agent stays awake for it.
  bool wants_pair = false;  // The answer is to have a ClockPair, if the guest can read one.

  static void members(auto& self, auto&& visit) { visit(self.number, self.more, self.wants_pair); }
};

// The agent may forget numbered frames up to this one.
struct Ack {
  uint64_t received = 0;

  static void members(auto& self, auto&& visit) { visit(self.received); }
};

struct Stop {};

struct List {
  std::string file{};  // If set, the answer is this file's static probes, and not the sources' events.

  static void members(auto& self, auto&& visit) { visit(self.file); }
};

// The link is over.
struct Bye {};

using Request = std::variant<Hello, Start, Flush, Ping, Ack, Stop, List, Bye>;

// ---- From a collector ----

// The answer to Hello. It and Pong are not numbered; all others are, and are delivered once, in order.
struct Greeting {
  uint32_t version = kVersion;
  AgentId agent{};
  SystemInfo system{};
  bool busy = false;    // Another recording has this agent.
  Nanos hello_sent{};   // A request from before then that has had no answer yet was lost.
  AgentId inherited{};  // Its part in the recording that this link took over; 0 if it took over none.

  static void members(auto& self, auto&& visit) {
    visit(self.version, self.agent, self.system, self.busy, self.hello_sent, self.inherited);
  }
};

// One moment on the clocks of a KVM host and of its guest. All zero if there is none.
struct ClockPair {
  Nanos host_wall{};
  // The guest's continuous clock was between these.
  Nanos earliest{};
  Nanos latest{};

  static void members(auto& self, auto&& visit) { visit(self.host_wall, self.earliest, self.latest); }
};

struct Pong {
  AgentId agent{};
  uint64_t number = 0;
  // The machine's continuous clock, as soon as the ping had come and just before the answer left.
  Nanos received{};
  CycleReading answered{};
  ClockPair pair{};

  static void members(auto& self, auto&& visit) {
    visit(self.agent, self.number, self.received, self.answered, self.pair);
  }
};

struct Started {
  std::string error{};  // Empty if the recording is on.
  std::vector<std::string> warnings{};
  uint64_t serial = 0;  // Of the Start that it answers.

  static void members(auto& self, auto&& visit) { visit(self.error, self.warnings, self.serial); }
};

struct SourceAdded {
  LocalSourceId source{};
  std::string name;
  SourceRole role = SourceRole::kProcess;
  Pid pid = kNoPid;
  ClockSpec clock{};
  Uid user = kNoUid;

  static void members(auto& self, auto&& visit) {
    visit(self.source, self.name, self.role, self.pid, self.clock, self.user);
  }
};

struct SchemaAdded {
  LocalSourceId source{};
  LocalSchemaId id{};
  Schema schema;

  static void members(auto& self, auto&& visit) { visit(self.source, self.id, self.schema); }
};

struct LaneAdded {
  LocalSourceId source{};
  LocalLaneId id{};
  LaneSpec spec;

  static void members(auto& self, auto&& visit) { visit(self.source, self.id, self.spec); }
};

struct ThreadNames {
  std::vector<ThreadName> threads;

  static void members(auto& self, auto&& visit) { visit(self.threads); }
};

struct Records {
  LocalSourceId source{};
  LocalLaneId lane{};
  Chunk chunk;
  Nanos error{};  // The bound on its ticks, if the collector made them from the cycle counter.

  static void members(auto& self, auto&& visit) { visit(self.source, self.lane, self.chunk, self.error); }
};

// Records that were dropped before they reached a lane.
struct Dropped {
  LocalSourceId source{};
  uint64_t count = 0;
  uint64_t discarded = 0;  // Speculative records that their writer did not commit.

  static void members(auto& self, auto&& visit) { visit(self.source, self.count, self.discarded); }
};

// One round of samples of a source's clock, taken with the machine's.
struct ClockSamples {
  LocalSourceId source{};
  std::vector<ClockSample> samples;

  static void members(auto& self, auto&& visit) { visit(self.source, self.samples); }
};

struct SourceWatermark {
  LocalSourceId source{};
  Ticks ticks{};
  bool own_clock = false;  // Otherwise the machine's continuous clock.

  static void members(auto& self, auto&& visit) { visit(self.source, self.ticks, self.own_clock); }
};

struct SourceEnded {
  LocalSourceId source{};
  Ending ending = Ending::kStopped;
  std::string reason{};  // Why it was expelled.

  static void members(auto& self, auto&& visit) { visit(self.source, self.ending, self.reason); }
};

struct Flushed {
  uint64_t round = 0;
  Nanos watermark{};  // For sources that have not been added yet.
  Nanos clock{};      // Read while this flush was under way.

  static void members(auto& self, auto&& visit) { visit(self.round, self.watermark, self.clock); }
};

struct Stopped {};

// Part of the answer to List; Listed ends it.
struct Listing {
  std::string source;
  std::vector<std::string> events{};
  std::string problem{};  // Why the events cannot be had.
  Uid user = kNoUid;

  static void members(auto& self, auto&& visit) { visit(self.source, self.events, self.problem, self.user); }
};

struct Listed {};

// For the user, such as that a program was turned away.
struct Warning {
  std::string text;

  static void members(auto& self, auto&& visit) { visit(self.text); }
};

// Where one field lies in the kernel's entry for a tracepoint.
struct Slot {
  enum class Storage : uint8_t {
    kUnsigned,
    kSigned,
    kInline,    // An array in place; one of size 0 takes the rest of the entry.
    kLocated,   // 16 bits of offset in the entry, and 16 of length.
    kRelative,  // The same, with the offset counted from the end of this field.
    kLast = kRelative,
  };

  uint32_t offset = 0;
  uint32_t size = 0;
  Storage storage = Storage::kUnsigned;
  bool text = false;  // It ends at its first NUL.

  static void members(auto& self, auto&& visit) { visit(self.offset, self.size, self.storage, self.text); }
};

// How to decode the entries of one type in the Pages that follow. It replaces any earlier one for that type.
struct Layout {
  LocalSourceId source{};
  uint16_t type = 0;
  bool recorded = false;  // Otherwise its entries are passed over.
  LocalSchemaId schema{};
  std::vector<Slot> slots{};  // One for each field of the schema.

  static void members(auto& self, auto&& visit) {
    visit(self.source, self.type, self.recorded, self.schema, self.slots);
  }
};

// Stands for Records: pages of one CPU's ftrace buffer, each cut to its used part.
struct Pages {
  LocalSourceId source{};
  LocalLaneId lane{};
  std::string bytes{};
  uint64_t lost = 0;  // Entries that the kernel dropped after them.

  static void members(auto& self, auto&& visit) { visit(self.source, self.lane, self.bytes, self.lost); }
};

struct Sample {
  Ticks ticks{};
  Tid tid{};
  uint32_t stack = 0;  // Its number.

  static void members(auto& self, auto&& visit) { visit(self.ticks, self.tid, self.stack); }
};

// Stands for Records of the source's schema 0, which is that of samples. A stack's text is sent once.
struct Samples {
  LocalSourceId source{};
  LocalLaneId lane{};
  Nanos period{};
  uint32_t first_stack = 0;  // How many stacks the collector has sent so far; 0 ends all earlier ones.
  std::vector<std::string> stacks{};  // New ones, numbered from `first_stack`.
  std::vector<Sample> samples{};
  uint64_t lost = 0;  // Samples that the kernel dropped after them.

  static void members(auto& self, auto&& visit) {
    visit(self.source, self.lane, self.period, self.first_stack, self.stacks, self.samples, self.lost);
  }
};

// The latest Start has arrived, or the work on it has come further. The host waits longer for such an agent.
struct Starting {};

// The next report was sent to a host that the VM has left, as this frame, and was not acknowledged. Of
// several in a row, the first names the latest such host.
struct Resent {
  AgentId agent{};
  uint64_t frame = 0;

  static void members(auto& self, auto&& visit) { visit(self.agent, self.frame); }
};

using Report = std::variant<Greeting, Pong, Started, SourceAdded, SchemaAdded, LaneAdded, ThreadNames,
                            Records, Dropped, ClockSamples, SourceWatermark, SourceEnded, Flushed, Stopped,
                            Listing, Listed, Warning, Layout, Pages, Samples, Starting, Resent>;

std::string encode(const Request& message);
std::string encode(const Report& message);

// They skip what they do not know, and throw ProtocolError on malformed input.
std::vector<Request> decode_requests(std::string_view bytes);
std::vector<Report> decode_reports(std::string_view bytes);

}  // namespace hvtrace::wire
