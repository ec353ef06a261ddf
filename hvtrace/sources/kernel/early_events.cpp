#include "sources/kernel/early_events.hpp"

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "sources/kernel/cpus.hpp"
#include "sources/kernel/tracepoint_reader.hpp"

namespace hvtrace {
namespace {

constexpr int kSamples = 4;

// The buffers' clock, usually the scheduler's, can only be read in these statistics, to the microsecond.
ClockSample sample_clock(const TraceBuffers& buffers) {
  const Nanos before = continuous_now();
  const std::string statistics = buffers.get("per_cpu/cpu0/stats");
  const Nanos after = continuous_now();
  const std::string seconds(word_after(statistics, "now ts:"));
  if (seconds.find('.') == std::string::npos) {
    throw Error(
        "the kernel's early events have a clock with no unit; leave trace_clock= off its command line");
  }
  return {before - 1us, as_ticks(parse_duration(seconds + "s")), after + 1us};
}

}  // namespace

void report_early_events(LocalSourceId id, const Reporter& report) {
  const TraceBuffers top(find_tracefs());
  const std::string enabled = top.get("set_event");
  if (enabled.empty()) return;
  // From here on the agent's own instance has the events.
  const Ticks handover = sample_clock(top).reading;
  top.set("events/enable", "0");

  TracepointReader reader(
      {id, "kernel (early boot)", SourceRole::kKernel, kNoPid, {ClockOwner::kSource, false}}, report);
  reader.open(top, OnlineCpus().among(top.cpus()));
  reader.announce();
  for (const std::string_view line : split(enabled, "\n")) {
    const std::string name(line);
    const std::string format = top.get(folder_of_tracepoint(name) + "/format");
    reader.use(std::make_shared<Tracepoint>(name.substr(0, name.find(':')), format), {.recorded = true});
  }
  reader.drain(handover, true);
  wire::ClockSamples round{id, {}};
  for (int i = 0; i < kSamples; ++i) round.samples.push_back(sample_clock(top));
  report(std::move(round));
  reader.finish();
}

}  // namespace hvtrace
