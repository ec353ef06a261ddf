// What one writer's packets leave for its later ones: interned names, defaults and clocks.
#pragma once

#include <map>
#include <unordered_map>

#include "import/perfetto/fields.hpp"
#include "import/stage.hpp"

namespace hvtrace::import::perfetto {

// The tables of InternedData that are kept, by their field numbers.
enum class Table : uint32_t {
  kCategories = 1,
  kNames = 2,
  kKeys = 3,
  kFunctions = 5,
  kFrames = 6,
  kStacks = 7,
  kKernelSymbols = 26,
  kStrings = 29,
};

// A clock that only one sequence has.
struct OwnClock {
  int64_t unit = 1;  // In nanoseconds.
  bool incremental = false;
  Int128 reading = 0;  // In nanoseconds; the latest, for an incremental one.
  Int128 to_trace = 0;
};

class Sequence {
 public:
  explicit Sequence(Stage& stage) : stage_(stage) {}

  // Forgets the interned names and the defaults.
  void clear();
  void add_interned(std::string_view message);
  void set_defaults(std::string_view message);

  // A name, or the whole message of a frame or a stack. Null if it was never defined.
  const std::string* find(Table table, uint64_t id) const;
  // Throws BadMessage instead.
  const std::string& at(Table table, uint64_t id) const;
  // The functions of an interned call stack, as the field `stack` has them.
  std::string stack(uint64_t id) const;

  bool valid = true;  // No packet was dropped since its state was last cleared.
  uint64_t default_clock = 0;
  uint64_t default_track = 0;
  bool samples_count_time = true;
  std::map<uint64_t, OwnClock> clocks;
  // Writers from before there were tracks describe their thread, and count microseconds from there.
  Pid pid = kNoPid;
  Tid tid = kNoTid;
  Int128 micros = 0;

 private:
  Stage& stage_;
  std::map<std::pair<Table, uint64_t>, std::string> interned_;
  size_t bytes_ = 0;
  size_t most_bytes_ = 0;  // What the stage has counted.
};

// Joins functions that come from the outermost in. If they are too many, the outermost are left out.
std::string stack_of(const std::vector<std::string_view>& functions);

}  // namespace hvtrace::import::perfetto
