#include "metrics/thief_series.hpp"

#include <algorithm>
#include <vector>

namespace hvtrace::metrics {
namespace {

constexpr size_t kMostUnsettled = 4096;

}  // namespace

void ThiefSeries::add(Key thief, Nanos time) {
  const bool has_room =
      unsettled_.size() < kMostUnsettled || unsettled_.contains(thief) || series_.contains(thief);
  (has_room ? unsettled_[std::move(thief)] : rest_) += time;
}

void ThiefSeries::settle() {
  for (auto& [key, one] : series_) {
    const auto taken = unsettled_.extract(key);
    const Nanos time = taken ? taken.mapped() : 0ns;
    one = {one.total + time, one.of_late / 2 + time};
  }
  std::vector<std::pair<Key, Nanos>> newcomers(unsettled_.begin(), unsettled_.end());
  unsettled_.clear();
  std::stable_sort(newcomers.begin(), newcomers.end(),
                   [](const auto& a, const auto& b) { return a.second > b.second; });
  for (auto& [key, time] : newcomers) {
    if (series_.size() == kMostSeries) {
      const auto least = std::min_element(series_.begin(), series_.end(), [](const auto& a, const auto& b) {
        return a.second.of_late < b.second.of_late;
      });
      if (least->second.of_late >= time) {
        rest_ += time;
        continue;
      }
      series_.erase(least);
    }
    series_[std::move(key)] = {time, time};
  }
}

}  // namespace hvtrace::metrics
