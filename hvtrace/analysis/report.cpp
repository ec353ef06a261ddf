#include "analysis/report.hpp"

#include <fmt/core.h>

#include <numeric>

#include "analysis/html.hpp"
#include "analysis/survey.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"

namespace hvtrace::analysis {
namespace {

using Row = std::vector<Cell>;

constexpr size_t kThievesPerVcpu = 5;
constexpr size_t kKernelsPerQueue = 5;
// Less than this share of a vCPU's time is no finding.
constexpr double kNotablePercent = 1;

Cell percentile(const Distribution& durations, double rank) {
  return durations.count() == 0 ? Cell() : Cell(Nanos{static_cast<int64_t>(durations.percentile(rank))});
}

Cell id_cell(int32_t id) { return id < 0 ? Cell() : Cell(int64_t{id}); }

// By the durations in one column, longest first.
void keep_longest(std::vector<Row>& rows, size_t column, size_t most = SIZE_MAX) {
  std::stable_sort(rows.begin(), rows.end(), [column](const Row& a, const Row& b) {
    return std::get<Nanos>(a[column]) > std::get<Nanos>(b[column]);
  });
  rows.resize(std::min(rows.size(), most));
}

class Writer {
 public:
  Writer(const Survey& survey, Report& report) : survey_(survey), catalog_(survey.catalog), report_(report) {}

  Table sources() {
    Table table{"sources",
                "Trust: clocks and losses",
                "The trace has no sources.",
                {{"machine", "machine"},
                 {"name", "source"},
                 {"records", "records"},
                 {"clock_method", "clock"},
                 {"drift_ppm", "drift, ppm"},
                 {"median_err_ns", "median bound"},
                 {"max_err_ns", "worst bound"},
                 {"clock_breaks", "breaks"},
                 {"lost", "lost"},
                 {"late", "late"},
                 {"malformed", "malformed"},
                 {"ended", "ended"}}};
    uint64_t missing = 0;
    for (const SourceInfo& source : catalog_.sources()) {
      if (source.role == SourceRole::kCollector) continue;
      const SourceStatus& status = catalog_.status(source.id);
      const Ledger& ledger = status.ledger;
      missing += ledger.lost + ledger.dropped_late + ledger.malformed;
      table.rows.push_back({name_of(source.machine), source.name, ledger.written, status.clock_method,
                            static_cast<double>(status.drift_ppb) / 1000, status.median_error,
                            status.max_error, status.clock_breaks, ledger.lost, ledger.late, ledger.malformed,
                            std::string(hvtrace::name_of(status.ending))});
    }
    if (missing > 0)
      find("{} records are missing from the trace, so its sums may be short.", format_count(missing));
    return table;
  }

  Table agreement() {
    Table table{"guest_events",
                "Trust: guest events outside their vCPU's run time",
                kNoVcpus,
                {{"machine", "machine"},
                 {"vcpu", "vCPU"},
                 {"checked", "checked"},
                 {"outside", "outside"},
                 {"beyond_bound", "beyond their bound"},
                 {"worst_ns", "furthest"}}};
    for (const auto& [key, vcpu] : survey_.vcpus.vcpus()) {
      const VcpuSummary::Agreement& found = vcpu.agreement;
      table.rows.push_back({name_of(key.first), int64_t{key.second}, found.checked, found.outside,
                            found.beyond_bound, found.worst});
      if (found.beyond_bound == 0) continue;
      find(
          "{} of {} events of {} lie outside its run time by more than their bound: doubt that guest's "
          "clock.",
          format_count(found.beyond_bound), format_count(found.checked), name_of(key));
    }
    return table;
  }

  Table vcpus() {
    Table table{"vcpus",
                "Virtual CPUs",
                kNoVcpus,
                {{"machine", "machine"},
                 {"vcpu", "vCPU"},
                 {"guest_ns", "in guest", Colour::kGuest},
                 {"hypervisor_ns", "hypervisor", Colour::kHypervisor},
                 {"preempted_ns", "preempted", Colour::kPreempted},
                 {"idle_ns", "idle", Colour::kIdle},
                 {"preempted_percent", "preempted, %"}}};
    for (const auto& [key, vcpu] : survey_.vcpus.vcpus()) {
      const auto& [guest, hypervisor, preempted, idle] = vcpu.times;
      table.rows.push_back({name_of(key.first), int64_t{key.second}, guest, hypervisor, preempted, idle,
                            percent(preempted, total_of(vcpu))});
      report_.timelines.push_back({name_of(key), vcpu.slots});
    }
    return table;
  }

  Table thieves() {
    Table table{"preempted_by",
                "Who took the vCPUs' time",
                "No vCPU was preempted.",
                {{"name", "taken by"},
                 {"pid", "pid"},
                 {"on", "on"},
                 {"machine", "from"},
                 {"vcpu", "vCPU"},
                 {"stolen_ns", "time", Colour::kPreempted},
                 {"percent", "of the vCPU, %"},
                 {"count", "times"}}};
    for (const auto& [key, vcpu] : survey_.vcpus.vcpus()) {
      std::vector<Row> rows;
      for (const auto& [who, thief] : vcpu.thieves) {
        const char* const idle = who.first == kHostMachine ? "(waking an idle CPU)" : "(idle task)";
        rows.push_back({who.second == 0 ? idle : thief.name, id_cell(who.second), name_of(who.first),
                        name_of(key.first), int64_t{key.second}, thief.stolen,
                        percent(thief.stolen, total_of(vcpu)), thief.times});
      }
      keep_longest(rows, 5, kThievesPerVcpu);
      table.rows.insert(table.rows.end(), rows.begin(), rows.end());
    }
    keep_longest(table.rows, 5);
    if (!table.rows.empty() && std::get<double>(table.rows[0][6]) >= kNotablePercent) {
      const Row& top = table.rows[0];
      find("{} (pid {} on {}) took {} from {} vCPU {}: {}% of its time.", to_text(top[0]), to_text(top[1]),
           to_text(top[2]), to_text(top[5]), to_text(top[3]), to_text(top[4]), to_text(top[6]));
    }
    return table;
  }

  Table exits() {
    Table table{"exits",
                "Exits by reason",
                "The trace has no kvm:kvm_exit events of a known vCPU.",
                {{"machine", "machine"},
                 {"reason", "reason"},
                 {"count", "count"},
                 {"total_ns", "total", Colour::kHypervisor},
                 {"p50_ns", "p50"},
                 {"p99_ns", "p99"}}};
    for (const auto& [key, exits] : survey_.vcpus.exits()) {
      table.rows.push_back({name_of(key.first), key.second, exits.lengths.count(), exits.total,
                            percentile(exits.lengths, 50), percentile(exits.lengths, 99)});
    }
    keep_longest(table.rows, 3);
    if (!table.rows.empty()) {
      const Row& top = table.rows[0];
      find("The costliest exit is {} of {}: {} times, {} in all.", to_text(top[1]), to_text(top[0]),
           to_text(top[2]), to_text(top[3]));
    }
    return table;
  }

  Table queues() {
    Table table{"queues",
                "Device queues",
                kNoQueues,
                {{"machine", "machine"},
                 {"source", "device"},
                 {"queue", "queue"},
                 {"commands", "commands"},
                 {"busy_ns", "busy", Colour::kDevice},
                 {"busy_percent", "first to last, %"},
                 {"delay_p50_ns", "queued, p50"},
                 {"delay_p99_ns", "p99"},
                 {"delay_max_ns", "max"}}};
    for (const auto& [lane, queue] : survey_.queues.queues()) {
      const SourceInfo& source = catalog_.source_of(lane);
      table.rows.push_back(
          {name_of(source.machine), source.name, catalog_.lane(lane).spec.name, queue.commands, queue.busy,
           percent(queue.busy, queue.busy_until - queue.first_start), percentile(queue.delays, 50),
           percentile(queue.delays, 99), percentile(queue.delays, 100)});
    }
    keep_longest(table.rows, 4);
    return table;
  }

  Table kernels() {
    Table table{"kernels",
                "Top kernels",
                kNoQueues,
                {{"machine", "machine"},
                 {"source", "device"},
                 {"queue", "queue"},
                 {"name", "kernel"},
                 {"count", "count"},
                 {"total_ns", "total", Colour::kDevice},
                 {"max_ns", "longest"}}};
    for (const auto& [lane, queue] : survey_.queues.queues()) {
      const SourceInfo& source = catalog_.source_of(lane);
      std::vector<Row> rows;
      for (const auto& [name, kernel] : queue.kernels) {
        rows.push_back({name_of(source.machine), source.name, catalog_.lane(lane).spec.name, name,
                        kernel.count, kernel.total, kernel.longest});
      }
      keep_longest(rows, 5, kKernelsPerQueue);
      table.rows.insert(table.rows.end(), rows.begin(), rows.end());
    }
    keep_longest(table.rows, 5);
    return table;
  }

  Table slices(const Inquiry& inquiry) {
    Table table{"slices",
                "Slowest slices",
                "The trace has no slices.",
                {{"machine", "machine"},
                 {"name", "slice"},
                 {"tid", "tid"},
                 {"start_ns", "at"},
                 {"dur_ns", "length"},
                 {"running_ns", "running", Colour::kGuest},
                 {"waiting_ns", "waiting", Colour::kWaiting},
                 {"preempted_ns", "preempted", Colour::kPreempted},
                 {"hypervisor_ns", "hypervisor", Colour::kHypervisor},
                 {"device_ns", "device", Colour::kDevice},
                 {"unknown_ns", "unknown", Colour::kUnknown}}};
    table.bars_fill_row = true;
    for (const SliceSplit& split : inquiry.splits) {
      const SliceInfo& slice = split.slice();
      Row& row = table.rows.emplace_back(
          Row{name_of(catalog_.source_of(slice.lane).machine), catalog_.schema(slice.schema).full_name(),
              id_cell(raw(slice.tid)), slice.start - catalog_.trace().start, slice.duration});
      row.insert(row.end(), split.parts().begin(), split.parts().end());
    }
    if (!inquiry.splits.empty()) find_slowest(inquiry.splits.front(), table.rows.front());
    return table;
  }

 private:
  static constexpr std::string_view kNoVcpus =
      "No vCPU is known: that takes a guest's vCPU threads and the host's scheduler events.";
  static constexpr std::string_view kNoQueues = "The trace has no device commands.";

  template <class... Parts>
  void find(fmt::format_string<Parts...> sentence, Parts&&... parts) {
    report_.findings.push_back(printable(fmt::format(sentence, std::forward<Parts>(parts)...)));
  }

  void find_slowest(const SliceSplit& split, const Row& row) {
    constexpr std::array<std::string_view, SliceSplit::kParts> kHow{
        "running",
        "waiting",
        "with its vCPU preempted",
        "in the hypervisor",
        "waiting for a device",
        "in a way that only scheduler events would show"};
    const auto* const largest = std::max_element(split.parts().begin(), split.parts().end());
    find("The slowest slice, {} on {}, took {}; it spent {:.0f}% of that {}.", to_text(row[1]),
         to_text(row[0]), to_text(row[4]), percent(*largest, split.slice().duration),
         kHow.at(static_cast<size_t>(largest - split.parts().begin())));
  }

  const std::string& name_of(MachineId machine) const { return catalog_.machine(machine).name; }
  std::string name_of(CpuKey key) const { return name_of(key.first) + " vCPU " + std::to_string(key.second); }
  static Nanos total_of(const VcpuSummary::Vcpu& vcpu) {
    return std::accumulate(vcpu.times.begin(), vcpu.times.end(), 0ns);
  }

  const Survey& survey_;
  const Catalog& catalog_;
  Report& report_;
};

}  // namespace

Report make_report(const Catalog& whole, Nanos end, const std::function<void(Sink&)>& replay) {
  Survey survey(whole, end);
  replay(survey);
  Inquiry inquiry(whole, survey);
  if (!inquiry.splits.empty()) replay(inquiry);

  Report report{.length = end - whole.trace().start};
  Writer writer(survey, report);
  report.tables = {writer.vcpus(),  writer.thieves(), writer.slices(inquiry), writer.exits(),
                   writer.queues(), writer.kernels(), writer.sources(),       writer.agreement()};
  return report;
}

std::string to_text(const Cell& cell) {
  return std::visit(Overloaded{
                        [](std::monostate) { return std::string("-"); },
                        [](const std::string& text) { return printable(text); },
                        [](int64_t id) { return std::to_string(id); },
                        [](uint64_t count) { return format_count(count); },
                        [](double share) { return fmt::format("{:.1f}", share); },
                        [](Nanos duration) { return duration == 0ns ? "0" : format_duration(duration); },
                    },
                    cell);
}

bool is_text_column(const Table& table, size_t column) {
  return !table.rows.empty() && std::holds_alternative<std::string>(table.rows.front()[column]);
}

}  // namespace hvtrace::analysis
