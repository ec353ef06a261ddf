// How well a guest's events agree with the host's record of when its one vCPU ran.
#pragma once

#include <algorithm>

#include "support/trace.hpp"

namespace hvtrace::test {

struct RunTimeCheck {
  size_t events = 0;
  size_t outside = 0;  // Of every kvm_entry..kvm_exit.
  size_t beyond_bounds = 0;
  std::string examples;  // Of those outside.
};

// The host's recording begins later and ends sooner, so only the events between its first and last count.
inline RunTimeCheck check_run_time(const std::vector<Record>& kvm_events,
                                   const std::vector<Record>& guest_events) {
  std::vector<std::pair<Nanos, Nanos>> runs;
  std::optional<Nanos> entered;
  for (const Record& record : kvm_events) {
    if (record.name == "kvm:kvm_entry") entered = record.time;
    if (record.name == "kvm:kvm_exit" && entered)
      runs.emplace_back(*std::exchange(entered, std::nullopt), record.time);
  }
  RunTimeCheck check;
  for (const Record& record : guest_events) {
    if (runs.empty() || record.time < runs.front().first || record.time > runs.back().second) continue;
    const auto next =
        std::partition_point(runs.begin(), runs.end(), [&](auto& run) { return run.second < record.time; });
    ++check.events;
    if (record.time >= next->first) continue;
    if (check.outside++ < 5 || check.outside % 200 == 0) {
      check.examples += record.name + " at " + std::to_string(record.time.count()) + " ±" +
                        std::to_string(record.error.count()) + ", " +
                        std::to_string((record.time - (next - 1)->second).count()) + " after an exit and " +
                        std::to_string((next->first - record.time).count()) + " before an entry\n";
    }
    check.beyond_bounds +=
        std::min(next->first - record.time, record.time - (next - 1)->second) > record.error ? 1U : 0U;
  }
  return check;
}

inline RunTimeCheck check_run_time(const Trace& trace, const std::string& guest) {
  std::vector<Record> events = trace.find(guest + "/*");
  std::erase_if(events, [](const Record& record) { return record.name.starts_with("hvtrace:"); });
  return check_run_time(trace.find("host/kvm:*"), events);
}

}  // namespace hvtrace::test
