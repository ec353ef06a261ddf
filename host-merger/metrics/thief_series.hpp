// Who took one VM's time, as a bounded number of counters.
#pragma once

#include <map>
#include <string>

#include "base/units.hpp"

namespace hvtrace::metrics {

// Programs come and go, and may have any names. So the series go to those that took most of late, and a
// newcomer that takes more than one of them takes its place. A series only ever rises, or ends.
class ThiefSeries {
 public:
  static constexpr size_t kMostSeries = 10;

  // Its kind, such as "vm" or "process", and its name.
  using Key = std::pair<std::string_view, std::string>;

  void add(Key thief, Nanos time);
  // Gives the time since the last call to the series.
  void settle();

  struct Series {
    Nanos total{};
    Nanos of_late{};  // It halves with each settle().
  };
  const std::map<Key, Series>& series() const { return series_; }
  // The time of all that have no series.
  Nanos rest() const { return rest_; }

 private:
  std::map<Key, Nanos> unsettled_;
  std::map<Key, Series> series_;
  Nanos rest_{};
};

}  // namespace hvtrace::metrics
