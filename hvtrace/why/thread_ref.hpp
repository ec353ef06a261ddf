#pragma once

#include "base/units.hpp"

namespace hvtrace::why {

struct ThreadRef {
  MachineId machine{};
  Tid tid = kNoTid;

  auto operator<=>(const ThreadRef&) const = default;
};

}  // namespace hvtrace::why
