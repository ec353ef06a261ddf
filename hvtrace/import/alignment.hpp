// Decides where each input lies on the trace's clock.
#pragma once

#include <list>

#include "import/stage.hpp"
#include "import/time_map.hpp"

namespace hvtrace::import {

struct Aligned {
  Stage* stage;
  TimeMap map;
  std::string method;  // For people, and for the ledger.
  int64_t drift_ppb = 0;
  bool is_reference = false;  // Its clock is the trace's.
};

struct Alignment {
  std::vector<Aligned> inputs;      // In the order given.
  std::optional<Nanos> wall_clock;  // Since 1970, at time 0.
  Nanos wall_clock_error = kNever;  // As in TraceInfo.
  // By a guest's name: how often its agent took its recording from one of the inputs to another.
  std::map<std::string, size_t> handovers;
};

// The trace's clock is that of the first input with no --offset and no --sync. Every other one is placed by
// those options, or else as trace-cmd's guest of another, or by `match` if that is not empty, or by a VM that
// migrated, or by wall clocks and the runs of its vCPUs. Throws UsageError, naming the option to give, where
// none of these holds. Names guests and gives hosts their vCPUs.
Alignment align(std::list<Stage>& stages, const std::string& match);

}  // namespace hvtrace::import
