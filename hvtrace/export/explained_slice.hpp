// What `why` found out about a slow slice, for an export that can show it.
#pragma once

#include <string>
#include <vector>

#include "base/units.hpp"

namespace hvtrace {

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

}  // namespace hvtrace
