#include "analysis/report.hpp"

#include <fmt/core.h>

#include <numeric>

#include "analysis/cells.hpp"
#include "analysis/device_tables.hpp"
#include "analysis/html.hpp"
#include "analysis/survey.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "model/vm_facts.hpp"
#include "why/survey.hpp"

namespace hvtrace::analysis {
namespace {

constexpr size_t kThievesPerVcpu = 5;
// Less than this share of a vCPU's time is no finding.
constexpr double kNotablePercent = 1;

// The six parts of a slice. Running and the hypervisor are of its own thread, which waits while others do
// either.
void append_parts(Row& row, const why::KindTimes& times, Nanos duration) {
  using why::Kind;
  const auto own = [&](Kind kind) { return times.own[raw(kind)]; };
  const auto all = [&](Kind kind) { return own(kind) + times.others[raw(kind)]; };
  const Nanos running = own(Kind::kRunning) + own(Kind::kMemory);
  const Nanos preempted = own(Kind::kPreempted) + own(Kind::kQuota);
  const Nanos device = all(Kind::kDevice);
  const Nanos unknown = own(Kind::kUnknown);
  // Whatever else holds up a thread that is on its CPU happens to its vCPU, in the host.
  const Nanos hypervisor = std::accumulate(times.own.begin(), times.own.end(), 0ns) - running - preempted -
                           unknown - own(Kind::kCpuWait) - own(Kind::kDevice);
  const Nanos waiting = duration - running - preempted - hypervisor - device - unknown;
  row.insert(row.end(), {running, waiting, preempted, hypervisor, device, unknown});
}

class Writer {
 public:
  Writer(const Survey& survey, Report& report) : survey_(survey), catalog_(survey.catalog), report_(report) {}

  Table sources() {
    Table table{"sources",
                "Trust: clocks and losses",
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
      const SourceStatus& status = catalog_.status(source.id);
      const Ledger& ledger = status.ledger;
      missing += ledger.lost + ledger.dropped_late + ledger.malformed;
      // It has no records, but answers for those of programs that there was no room for.
      if (source.role == SourceRole::kCollector) continue;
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
                {{"machine", "machine"},
                 {"vcpu", "vCPU"},
                 {"guest_ns", "in guest", Colour::kGuest},
                 {"hypervisor_ns", "hypervisor", Colour::kHypervisor},
                 {"preempted_ns", "preempted", Colour::kPreempted},
                 {"idle_ns", "idle", Colour::kIdle},
                 {"preempted_percent", "preempted, %"},
                 {.key = "blocked_ns", .heading = "hypervisor: blocked", .rare = true},
                 {.key = "throttled_ns", .heading = "preempted: by a quota", .rare = true},
                 {.key = "paused_ns", .heading = "idle: paused", .rare = true}}};
    for (const auto& [key, vcpu] : survey_.vcpus.vcpus()) {
      const auto& [guest, hypervisor, preempted, idle] = vcpu.times;
      table.rows.push_back({name_of(key.first), int64_t{key.second}, guest, hypervisor, preempted, idle,
                            percent(preempted, total_of(vcpu)), vcpu.blocked, vcpu.throttled, vcpu.paused});
      report_.timelines.push_back({name_of(key), vcpu.slots});
    }
    find_most_held_back();
    return table;
  }

  Table thieves() {
    Table table{"preempted_by",
                "Who took the vCPUs' time",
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
        const char* const idle = is_host(catalog_, who.first) ? "(waking an idle CPU)" : "(idle task)";
        rows.push_back({who.second == 0 ? idle : thief.name, id_cell(who.second), name_of(who.first),
                        name_of(key.first), int64_t{key.second}, thief.stolen,
                        percent(thief.stolen, total_of(vcpu)), thief.times});
      }
      keep_longest(rows, 5, kThievesPerVcpu);
      table.rows.insert(table.rows.end(), rows.begin(), rows.end());
    }
    keep_longest(table.rows, 5);
    return table;
  }

  Table exits() {
    Table table{"exits",
                "Exits by reason",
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
    if (!table.rows.empty() &&
        percent(std::get<Nanos>(table.rows[0][3]), report_.length) >= kNotablePercent) {
      const Row& top = table.rows[0];
      find("The costliest exit is {} of {}: {} times, {} in all.", to_text(top[1]), to_text(top[0]),
           to_text(top[2]), to_text(top[3]));
    }
    return table;
  }

  Table slices(const why::Trace& trace, const why::Survey& whole) {
    Table table{"slices",
                "Slowest slices",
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
    const std::vector<SliceInfo> slowest = survey_.slowest();
    std::vector<why::SliceAt> places;
    places.reserve(slowest.size());
    for (const SliceInfo& slice : slowest) {
      places.push_back(
          {catalog_.source_of(slice.lane).machine, slice.tid, slice.start, slice.duration, slice.flow});
    }
    const std::vector<why::KindTimes> times = why::time_by_kind(trace, whole, places);
    for (size_t i = 0; i < slowest.size(); ++i) {
      const SliceInfo& slice = slowest[i];
      Row& row = table.rows.emplace_back(
          Row{name_of(places[i].machine), catalog_.schema(slice.schema).full_name(), id_cell(raw(slice.tid)),
              slice.start - catalog_.trace().start, slice.duration});
      append_parts(row, times[i], slice.duration);
    }
    return table;
  }

 private:
  template <class... Parts>
  void find(fmt::format_string<Parts...> sentence, Parts&&... parts) {
    report_.findings.push_back(printable(fmt::format(sentence, std::forward<Parts>(parts)...)));
  }

  // It names no culprit: whoever took a vCPU's time may have delayed nothing that matters.
  void find_most_held_back() {
    const auto held_back = [](const VcpuSummary::Vcpu& vcpu) {
      return vcpu.times[raw(VcpuState::kPreempted)] + vcpu.blocked + vcpu.paused;
    };
    const auto& all = survey_.vcpus.vcpus();
    const auto worst = std::max_element(all.begin(), all.end(), [&](const auto& a, const auto& b) {
      return held_back(a.second) < held_back(b.second);
    });
    if (worst == all.end()) return;
    const VcpuSummary::Vcpu& vcpu = worst->second;
    const std::pair<std::string_view, Nanos> ways[] = {
        {"waiting for a host CPU", vcpu.times[raw(VcpuState::kPreempted)] - vcpu.throttled},
        {"held back by a CPU quota", vcpu.throttled},
        {"blocked in the host", vcpu.blocked},
        {"paused", vcpu.paused}};
    std::string parts;
    for (const auto& [way, time] : ways) {
      const double share = percent(time, total_of(vcpu));
      if (share < kNotablePercent) continue;
      parts += fmt::format("{}{:.0f}%{} {}", parts.empty() ? "" : ", ", share,
                           parts.empty() ? " of its time" : "", way);
    }
    if (!parts.empty()) find("{} spent {}.", name_of(worst->first), parts);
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

Report make_report(const why::Trace& trace, const Window& window) {
  const Nanos origin = trace.catalog.trace().start;
  const Nanos start = std::max(window.from, origin);
  const Nanos end = std::max(start, std::min(window.to, trace.end));
  Survey survey(trace.catalog, start, end);
  trace.play(survey, window);

  Report report{.from = start - origin, .length = end - start, .whole = start == origin && end >= trace.end};
  const why::Question question{.window = window, .gaps_of_device = DeviceSummary::kLongestGapsKept};
  const why::Survey whole(trace, question);
  const why::Explanation explanation = why::explain(trace, question, whole);
  report.findings = {printable(explanation.verdict)};
  for (const std::string& caveat : explanation.caveats) report.findings.push_back(printable(caveat));
  if (const std::string gap = longest_gap_finding(explanation); !gap.empty())
    report.findings.push_back(printable(gap));
  Writer writer(survey, report);
  report.tables = {writer.vcpus(),
                   writer.thieves(),
                   writer.slices(trace, whole),
                   writer.exits(),
                   devices_table(explanation.devices),
                   queues_table(whole.catalog(), whole.devices()),
                   kernels_table(whole.catalog(), whole.devices()),
                   idle_gaps_table(explanation.devices, origin),
                   writer.sources(),
                   writer.agreement()};
  return report;
}

Report for_people(Report report) {
  std::erase_if(report.tables, [](const Table& table) { return table.rows.empty(); });
  for (Table& table : report.tables) {
    for (auto column = std::ssize(table.columns); column-- > 0;) {
      const auto is_zero = [&](const Row& row) { return row.begin()[column] == Cell(0ns); };
      if (!table.columns.begin()[column].rare || !std::all_of(table.rows.begin(), table.rows.end(), is_zero))
        continue;
      table.columns.erase(table.columns.begin() + column);
      for (Row& row : table.rows) row.erase(row.begin() + column);
    }
  }
  return report;
}

std::string extent_of(const Report& report) {
  if (report.whole) return fmt::format("A trace of {}.", format_duration(report.length));
  return fmt::format("From {} to {} of the trace.", to_text(report.from),
                     to_text(report.from + report.length));
}

std::string to_text(const Cell& cell) {
  return std::visit(
      Overloaded{
          [](std::monostate) { return std::string("-"); },
          [](const std::string& text) { return printable(text); },
          [](int64_t id) { return std::to_string(id); },
          [](uint64_t count) { return format_count(count); },
          [](double share) { return fmt::format("{:.1f}", share); },
          [](Nanos duration) {
            return duration == 0ns ? "0" : is_unknown(duration) ? "unknown" : format_duration(duration);
          },
      },
      cell);
}

bool is_text_column(const Table& table, size_t column) {
  return !table.rows.empty() && std::holds_alternative<std::string>(table.rows.front()[column]);
}

}  // namespace hvtrace::analysis
