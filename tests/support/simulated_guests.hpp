// Guests that exist only as agents on Unix sockets. They speak the real protocol, well or badly.
#pragma once

#include <atomic>
#include <list>
#include <thread>

#include "base/event_loop.hpp"
#include "support/programs.hpp"

namespace hvtrace::test {

enum class Conduct : uint8_t {
  kHonest,
  kComesAndGoes,  // Dies every few seconds, and is started again with a new clock.
  kNoise,         // Random bytes, outside any frame.
  kBadRecords,    // Good frames whose chunks are random words.
  kBadMessages,   // Good frames that are no messages.
  kFlood,         // Records as fast as the socket takes them.
  kFloodAhead,    // The same, half a second ahead of its clock.
  kDefinitions,   // New sources, lanes, schemas and names without end.
  kMute,          // Confirms the start, and answers no flush.
  kNeverStarts,
  kYearsAhead,
  kYearsBehind,
  kSleeps,          // Once, inside a round trip. Its `i` is the true time.
  kSlowToGreet,     // After a recording, answers no hello for a second.
  kLosesLists,      // Dies halfway through its first list, and loses the next request with its connection.
  kRefuses,         // Answers each start with an error.
  kRepeatsStarted,  // Confirms the start again with each flush, with warnings old and new.
  kChangesId,       // Greets without end, each time as a new agent.
  kNeverFinishes,   // Ends its sources, and never says that it has stopped.
  // These three act for the `delay` of their configuration.
  kFrozen,        // Answers nothing, from the first hello.
  kStartsLate,    // Answers all but the start.
  kStartsSlowly,  // The same, but says that it works on it. Its records begin before it confirms.
};

struct GuestConfig {
  std::string name;
  Conduct conduct = Conduct::kHonest;
  uint32_t lanes = 2;
  uint64_t rate = 1000;  // Events a second, on all lanes together. They are sim:tick, with `i` counting up.
  uint32_t idle_programs = 0;  // Further sources, each with as many lanes and no records.
  Nanos delay{};
};

// All on one thread of their own.
class SimulatedGuests {
 public:
  explicit SimulatedGuests(const std::vector<GuestConfig>& plans);
  ~SimulatedGuests();

  // --vm NAME=unix:PATH for each.
  const Words& options() const { return options_; }
  // The events that it has put on the wire.
  uint64_t sent(const std::string& name) const;
  uint64_t deaths() const;

 private:
  class Guest;

  TempFolder folder_;
  Words options_;
  EventLoop loop_;
  std::list<Guest> guests_;
  std::atomic<bool> ending_ = false;
  std::thread thread_;
};

}  // namespace hvtrace::test
