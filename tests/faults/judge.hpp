// Compares what a trial's files say with what its writers counted.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"

namespace hvtrace::test {

// By a writer's own counts. They are equal for one that had ended in good order when the recording did.
struct Truth {
  Pid pid = kNoPid;
  bool in_guest = false;
  uint64_t at_least = 0;  // Before the recording was told to end.
  uint64_t at_most = 0;   // After it had ended.
};

// One source, as `hvtrace info` gives it.
struct Claim {
  Pid pid = kNoPid;
  std::optional<uint64_t> produced;  // Nothing where the file says that it cannot know.
  uint64_t records = 0;
  uint64_t evicted = 0;
  uint64_t missing = 0;  // The sum of all fates but being written.
};

struct FileReading {
  std::string name;
  std::string error;  // Why it does not open. Empty if it does.
  bool complete = false;
  bool total_is_known = false;
  std::vector<Claim> claims;
  // By reading the records.
  std::map<Pid, std::vector<uint64_t>> numbers;  // Each record's thread and number, as one.
  bool in_order = true;
};

// What the faults allow a file not to know.
struct Excuses {
  bool keeper_killed = false;   // The last file may be cut short.
  bool service_killed = false;  // No count need be known.
  bool agent_lost = false;      // The counts of the guest's programs need not be.
};

struct Evidence {
  std::vector<Truth> truths;
  std::vector<FileReading> series;  // The recording's file, or its rotated files in order.
  std::vector<FileReading> snapshots;
  Excuses excuses;
  bool is_ring = false;
};

FileReading read_trace(const std::string& path);

struct Verdict {
  std::string faults;  // A line for each. Empty if all is well.
  // Of the writers, by the last file.
  size_t agreed = 0;
  size_t unknown = 0;
};

Verdict judge(const Evidence& evidence);

}  // namespace hvtrace::test
