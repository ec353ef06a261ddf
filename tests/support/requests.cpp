#include "support/requests.hpp"

#include <algorithm>
#include <optional>

#include "support/programs.hpp"

namespace hvtrace::test {
namespace {

struct Moment {
  Nanos time;
  Nanos error;
};
using Moments = std::array<std::optional<Moment>, 6>;

}  // namespace

RequestOrder check_requests(const Trace& trace) {
  std::map<int64_t, Moments> requests;
  std::map<LaneId, int64_t> open;
  std::map<uint64_t, int64_t> by_flow;
  std::vector<Nanos> bounds;
  for (const Record& record : trace.records) {
    const bool request = record.name == "demo:request";
    if (request) bounds.push_back(record.error);
    if (request || record.name == "demo:serve") {
      const bool begins = record.kind == EventKind::kBegin;
      if (begins) open[record.lane] = record.numbers.at("id");
      requests[open[record.lane]][request ? (begins ? 0 : 5) : (begins ? 1 : 4)] = {record.time,
                                                                                    record.error};
    } else if (record.name == "opencl:clEnqueueNDRangeKernel" && record.flow != 0) {
      by_flow[record.flow] = open[record.lane];
    }
  }
  for (const Record& kernel : trace.find("opencl:mandelbrot", EventKind::kSpan)) {
    requests[by_flow[kernel.flow]][2] = {kernel.time, kernel.error};
    requests[by_flow[kernel.flow]][3] = {kernel.end(), kernel.error};
  }

  RequestOrder order;
  for (const auto& [id, moments] : requests) {
    if (!std::all_of(moments.begin(), moments.end(), [](const auto& moment) { return moment.has_value(); }))
      continue;
    const auto holds = [&moments = moments](bool allowance) {
      return std::adjacent_find(moments.begin(), moments.end(), [&](const auto& a, const auto& b) {
               return a->time > b->time + (allowance ? a->error + b->error : 0ns);
             }) == moments.end();
    };
    ++order.complete;
    order.within_bounds += holds(true) ? 1U : 0U;
    order.strictly += holds(false) ? 1U : 0U;
  }
  std::sort(bounds.begin(), bounds.end());
  if (!bounds.empty()) order.median_guest_bound = bounds[bounds.size() / 2];
  return order;
}

std::string ask_perfetto(const std::string& path, const std::string& query) {
  const Finished answer =
      run(Words{shared("tools/perfetto-query"), path} + (query.empty() ? Words{} : Words{query}));
  if (answer.status != 0) return "failed: " + answer.output + answer.errors;
  return query.empty() ? "" : answer.output.substr(answer.output.find('\n') + 1);
}

}  // namespace hvtrace::test
