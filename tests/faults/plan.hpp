// What one trial records, and what it does to whom and when. It follows from the seed alone.
#pragma once

#include <string>
#include <vector>

#include "base/units.hpp"

namespace hvtrace::test {

// Who keeps the trace: a session's keeper, a `record` that uses the service, or one that is its own recorder.
enum class Setup : uint8_t { kSession, kClient, kStandalone };

// The keeper is whoever keeps the trace.
enum class Party : uint8_t { kService, kKeeper, kAgent, kProgram };

enum class Deed : uint8_t {
  kKill,
  kStop,
  kContinue,
  kStarve,  // To SCHED_IDLE, on one CPU with a thread that spins.
  kFeed,
  kStart,     // A program that comes late, or the agent once more.
  kEnd,       // A program exits in good order.
  kSnapshot,  // Of a session.
};

struct Step {
  Nanos time{};
  Deed deed{};
  Party party{};
  size_t program = 0;  // For Party::kProgram.
};

struct ProgramPlan {
  bool in_guest = false;
  int burst = 1;
  int padding = 0;
  bool comes_late = false;
};

struct Plan {
  Setup setup = Setup::kSession;
  std::vector<std::string> options;
  std::vector<ProgramPlan> programs;
  std::vector<Step> steps;  // In order of time. A program or the agent may be left stopped.

  bool has(Deed deed, Party party) const;
  bool leaves_agent_stopped() const;
  std::string describe() const;
};

Plan plan_for(uint32_t seed);

}  // namespace hvtrace::test
