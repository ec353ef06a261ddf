// The earlier events that still matter at a point in a trace: slices that are open, and the last switch on
// each CPU, which says what runs there.
#pragma once

#include <vector>

#include "record/catalog.hpp"

namespace hvtrace {

class OpenState {
 public:
  explicit OpenState(const Catalog& catalog) : catalog_(catalog) {}

  void update(std::span<const Event> events);
  // In order of time. Valid until the next call.
  std::span<const Event> events();

 private:
  enum class Effect : uint8_t { kNone, kOpens, kCloses, kReplaces };
  struct Lane {
    EventBuffer open;
    size_t too_deep = 0;
    Tid tid = kNoTid;
  };

  const Catalog& catalog_;
  std::vector<Effect> effects_;  // By schema.
  std::vector<Lane> lanes_;
  std::vector<Event> sorted_;
};

}  // namespace hvtrace
