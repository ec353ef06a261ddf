// What a source and its machine's collector say to each other, one message a packet. Records go through the
// arena instead. docs/wire-protocol.md has the order of events. The variants only grow at their ends.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "record/definitions.hpp"
#include "record/record.hpp"

namespace hvtrace::local {

inline constexpr uint32_t kVersion = 1;
inline constexpr const char* kSocketVariable = "HVTRACE_SOCKET";
inline constexpr const char* kSystemFolder = "/run/hvtrace";

// ---- From the collector ----

// Sent on connecting, and whenever it changes.
struct Configure {
  bool recording = false;
  std::vector<std::string> patterns{};
  uint64_t ring_bytes = 0;
  // The rest is set for each connection.
  uint64_t serial = 0;           // Of the recording. A change ends one and begins the next.
  bool cycles = false;           // A process may stamp records with the cycle counter.
  bool other_pid_space = false;  // Its threads' ids can be translated only while they live.

  static void members(auto& self, auto&& visit) {
    visit(self.recording, self.patterns, self.ring_bytes, self.serial, self.cycles, self.other_pid_space);
  }
};

struct Flush {};
struct Describe {};

using ToSource = std::variant<Configure, Flush, Describe>;

// ---- From the source ----

// Opens the source's part in a recording. The arena's descriptor comes with it.
struct Register {
  uint32_t version = kVersion;
  std::string name;
  SourceRole role = SourceRole::kProcess;
  ClockSpec clock;
  uint64_t ring_bytes = 0;
  bool answers_flush = false;  // It has a callback to run or a clock to sample.
  bool trails = true;          // It writes records up to a round after their time.
  uint64_t serial = 0;         // As in Configure.
  bool wakes = false;          // It heeds ArenaHeader::collector_sleeps.

  static void members(auto& self, auto&& visit) {
    visit(self.version, self.name, self.role, self.clock, self.ring_bytes, self.answers_flush, self.trails,
          self.serial, self.wakes);
  }
};

inline constexpr size_t kSamplesPerMessage = 2048;
inline constexpr size_t kMaxSamplesPerRound = 8 * kSamplesPerMessage;

// They count as one round with all others up to the next Flushed or Goodbye.
struct Samples {
  std::vector<ClockSample> samples;

  static void members(auto& self, auto&& visit) { visit(self.samples); }
};

struct Flushed {
  bool holds_back = false;
  Ticks watermark{};
  bool own_clock = false;  // Otherwise the machine's continuous clock.

  static void members(auto& self, auto&& visit) { visit(self.holds_back, self.watermark, self.own_clock); }
};

// Closes what Register opened.
struct Goodbye {};

struct Description {
  std::string name;
  std::vector<std::string> events;

  static void members(auto& self, auto&& visit) { visit(self.name, self.events); }
};

// From another pid namespace: a lane has a new thread.
struct NewThread {};

// A writer has cleared ArenaHeader::collector_sleeps.
struct Wake {};

// The program goes on with its events off, though they may be wanted.
struct Missed {
  bool no_buffers = false;  // It could not make or pass its arena. Otherwise it had no answer in time.

  static void members(auto& self, auto&& visit) { visit(self.no_buffers); }
};

using FromSource = std::variant<Register, Samples, Flushed, Goodbye, Description, NewThread, Wake, Missed>;

// ---- In the arena's log ----

struct SchemaEntry {
  LocalSchemaId id{};
  Schema schema;

  static void members(auto& self, auto&& visit) { visit(self.id, self.schema); }
};

// A lane with no entry is a thread lane.
struct LaneEntry {
  LocalLaneId id{};
  LaneSpec spec;

  static void members(auto& self, auto&& visit) { visit(self.id, self.spec); }
};

using LogEntry = std::variant<SchemaEntry, LaneEntry>;

inline constexpr size_t kMaxEntryBytes = size_t{32} << 10;

// About what it costs to remember, and more than its bytes. A log's entries weigh kMaxLogBytes at most.
size_t weight_of(const LogEntry& entry);
// How many of the bytes are whole entries.
size_t whole_entries(std::string_view bytes);

std::string encode(const ToSource& message);
std::string encode(const FromSource& message);
std::string encode(const LogEntry& entry);

// They skip what they do not know, and throw ProtocolError on malformed input.
std::vector<ToSource> decode_to_source(std::string_view bytes);
std::vector<FromSource> decode_from_source(std::string_view bytes);
std::vector<LogEntry> decode_log(std::string_view bytes);

}  // namespace hvtrace::local
