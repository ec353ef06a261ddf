#include "model/quotas.hpp"

#include <algorithm>

namespace hvtrace {

bool is_within(std::string_view cgroup, std::string_view ancestor) {
  if (ancestor.empty() || !cgroup.starts_with(ancestor)) return false;
  return cgroup.size() == ancestor.size() || ancestor.back() == '/' || cgroup[ancestor.size()] == '/';
}

void mark_throttled(std::span<CpuWait> waits, const QuotaSample& before, const QuotaSample& after) {
  if (after.throttled_periods <= before.throttled_periods) return;
  // A wait that goes on past the sample competes with the part that it had by then.
  const auto length = [&](const CpuWait* wait) { return std::min(wait->end, after.time) - wait->start; };
  std::vector<CpuWait*> candidates;
  auto wait = std::partition_point(waits.begin(), waits.end(),
                                   [&](const CpuWait& one) { return one.end <= before.time; });
  for (; wait != waits.end() && wait->start < after.time; ++wait) {
    if (!wait->throttled) candidates.push_back(&*wait);
  }
  std::stable_sort(candidates.begin(), candidates.end(),
                   [&](auto* a, auto* b) { return length(a) > length(b); });

  uint64_t periods = after.throttled_periods - before.throttled_periods;
  Nanos left = after.throttled - before.throttled;
  for (CpuWait* candidate : candidates) {
    if (periods == 0) return;
    if (left < length(candidate) / 2) continue;
    candidate->throttled = true;
    left -= length(candidate);
    --periods;
  }
}

}  // namespace hvtrace
