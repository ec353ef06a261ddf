#include "analysis/device_tables.hpp"

#include <fmt/core.h>

#include "analysis/cells.hpp"
#include "analysis/html.hpp"
#include "base/text.hpp"

namespace hvtrace::analysis {
namespace {

constexpr size_t kKernelsPerQueue = 5;

}  // namespace

Table devices_table(std::span<const why::DeviceAnswer> devices) {
  Table table{"devices",
              "Devices",
              {{"machine", "machine"},
               {"source", "device"},
               {"commands", "commands"},
               {"busy_ns", "busy", Colour::kDevice},
               {"idle_ns", "idle", Colour::kIdle},
               {"busy_percent", "busy, %"},
               {"delay_p50_ns", "queued, p50"},
               {"delay_p99_ns", "p99"}}};
  for (const why::DeviceAnswer& device : devices) {
    const auto delay = [&](Nanos time) { return device.queued_p99 > 0ns ? Cell(time) : Cell(); };
    table.rows.push_back({device.machine, device.name, device.commands, device.busy,
                          device.period - device.busy, percent(device.busy, device.period),
                          delay(device.queued_p50), delay(device.queued_p99)});
  }
  return table;
}

Table queues_table(const Catalog& catalog, const DeviceSummary& summary) {
  Table table{"queues",
              "Device queues",
              {{"machine", "machine"},
               {"source", "device"},
               {"pid", "pid"},
               {"queue", "queue"},
               {"commands", "commands"},
               {"busy_ns", "busy", Colour::kDevice},
               {"busy_percent", "first to last, %"},
               {"delay_p50_ns", "queued, p50"},
               {"delay_p99_ns", "p99"},
               {"delay_max_ns", "max"}}};
  for (const auto& [lane, queue] : summary.queues()) {
    const SourceInfo& source = catalog.source_of(lane);
    table.rows.push_back({catalog.machine(source.machine).name, source.name, id_cell(raw(source.pid)),
                          catalog.lane(lane).spec.name, queue.commands, queue.busy,
                          percent(queue.busy, queue.first_to_last()), percentile(queue.delays, 50),
                          percentile(queue.delays, 99), percentile(queue.delays, 100)});
  }
  keep_longest(table.rows, 5);
  return table;
}

Table kernels_table(const Catalog& catalog, const DeviceSummary& summary) {
  Table table{"kernels",
              "Top kernels",
              {{"machine", "machine"},
               {"source", "device"},
               {"pid", "pid"},
               {"queue", "queue"},
               {"name", "kernel"},
               {"count", "count"},
               {"total_ns", "total", Colour::kDevice},
               {"max_ns", "longest"}}};
  for (const auto& [lane, queue] : summary.queues()) {
    const SourceInfo& source = catalog.source_of(lane);
    std::vector<Row> rows;
    for (const auto& [name, kernel] : queue.kernels) {
      rows.push_back({catalog.machine(source.machine).name, source.name, id_cell(raw(source.pid)),
                      catalog.lane(lane).spec.name, name, kernel.count, kernel.total, kernel.longest});
    }
    keep_longest(rows, 6, kKernelsPerQueue);
    table.rows.insert(table.rows.end(), rows.begin(), rows.end());
  }
  keep_longest(table.rows, 6);
  return table;
}

Table idle_gaps_table(std::span<const why::DeviceAnswer> devices, Nanos trace_start) {
  Table table{"idle_gaps",
              "Long idle gaps of devices",
              {{"machine", "machine"},
               {"source", "device"},
               {"start_ns", "at"},
               {"dur_ns", "length", Colour::kIdle},
               {"thread", "fed by"},
               {"tid", "tid"},
               {"inside", "in"},
               {"kind", "cause"},
               {"culprit", "culprit"}}};
  for (const why::DeviceAnswer& device : devices) {
    for (const why::GapAnswer& gap : device.gaps) {
      table.rows.push_back({device.machine, device.name, gap.start - trace_start, gap.duration,
                            gap.feeder.tid != kNoTid ? gap.feeder.name : "", id_cell(raw(gap.feeder.tid)),
                            gap.inside, std::string(name_of(gap.cause.kind)), gap.cause.culprit});
    }
  }
  keep_longest(table.rows, 3);
  return table;
}

std::string longest_gap_finding(const why::Explanation& explanation) {
  const why::GapAnswer* longest = nullptr;
  for (const why::DeviceAnswer& device : explanation.devices) {
    if (!device.gaps.empty() && (longest == nullptr || device.gaps.front().duration > longest->duration))
      longest = &device.gaps.front();
  }
  if (longest == nullptr || explanation.verdict.find(longest->clause) != std::string::npos) return {};
  return fmt::format("For {} at {}, {}.", format_duration(longest->duration),
                     format_duration(longest->start - explanation.trace_start), longest->clause);
}

}  // namespace hvtrace::analysis
