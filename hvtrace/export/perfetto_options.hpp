// What a command may choose about an export to Perfetto.
#pragma once

#include <string>
#include <vector>

#include "base/units.hpp"

namespace hvtrace {

// What `why` found out about a slow slice.
struct ExplainedSlice {
  struct Step {
    Nanos start;
    Nanos duration;
    std::string kind;
    std::string culprit;
    std::string action;  // Who does what: "postgres 799 on db1 writes 8 KiB to vda".
  };

  std::string name;
  std::string thread;
  Nanos start;
  Nanos duration;
  std::vector<Step> steps;  // They tile the slice.
};

struct PerfettoOptions {
  std::vector<ExplainedSlice> explained{};
  bool compress = true;
};

}  // namespace hvtrace
