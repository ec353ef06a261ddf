#include "analysis/tables/tables.hpp"

#include "analysis/tables/folder.hpp"
#include "base/command_line.hpp"
#include "export/text_sink.hpp"
#include "model/block_stream.hpp"
#include "model/vcpu_shares.hpp"
#include "why/print.hpp"
#include "why/survey.hpp"

namespace hvtrace::analysis {
namespace tables {
namespace {

using columns::Column;
using enum columns::Type;

constexpr Column kSliceColumns[] = {{"dur", kLong},  {"err", kLong},  {"machine", kText},
                                    {"name", kText}, {"pid", kInt},   {"tid", kInt},
                                    {"comm", kText}, {"args", kText}, {"end_args", kText}};
constexpr Column kVcpuColumns[] = {{"dur", kLong},        {"machine", kText},     {"vcpu", kInt},
                                   {"state", kText},      {"exit_reason", kText}, {"begins_exit", kBool},
                                   {"taken_by", kText},   {"taken_by_pid", kInt}, {"taken_by_machine", kText},
                                   {"taken_by_vm", kText}};
constexpr Column kRequestColumns[] = {
    {"dur", kLong},   {"err", kLong}, {"machine", kText}, {"disk", kText}, {"operation", kText},
    {"bytes", kLong}, {"pid", kInt},  {"tid", kInt},      {"comm", kText}, {"for_vm", kText}};
constexpr Column kCommandColumns[] = {
    {"dur", kLong},  {"err", kLong},    {"machine", kText}, {"device", kText}, {"queue", kText},
    {"name", kText}, {"queued", kLong}, {"is_part", kBool}, {"pid", kInt},     {"args", kText}};
constexpr Column kCauseColumns[] = {
    {"machine", kText}, {"name", kText},   {"slices", kLong}, {"p50", kLong},   {"p99", kLong},
    {"ranking", kText}, {"ranked", kLong}, {"place", kInt},   {"kind", kText},  {"culprit_machine", kText},
    {"culprit", kText}, {"detail", kText}, {"dur", kLong},    {"share", kReal}, {"inferred", kBool},
    {"verdict", kText}};
constexpr Column kLedgerColumns[] = {
    {"dur", kLong},          {"machine", kText},   {"source", kText},         {"pid", kInt},
    {"records_here", kLong}, {"lost_here", kLong}, {"breaks_here", kLong},    {"produced", kLong},
    {"written", kLong},      {"lost", kLong},      {"dropped_late", kLong},   {"filtered", kLong},
    {"discarded", kLong},    {"evicted", kLong},   {"malformed", kLong},      {"late", kLong},
    {"deferred", kLong},     {"ended", kText},     {"count_is_known", kBool}, {"clock_method", kText},
    {"median_err", kLong},   {"max_err", kLong},   {"wall_err", kLong}};

constexpr TableShape kSlices{"slices", kSliceColumns};
constexpr TableShape kStates{"vcpu_states", kVcpuColumns};
constexpr TableShape kRequests{"block_requests", kRequestColumns};
constexpr TableShape kCommands{"device_commands", kCommandColumns};
constexpr TableShape kCauses{"causes", kCauseColumns};
constexpr TableShape kLedgers{"ledgers", kLedgerColumns};

// Each takes one more reading of its slices' windows.
constexpr size_t kMostExplainedGroups = 256;

class ModelTables final : public Consumer {
 public:
  ModelTables(const why::Trace& trace, const Window& window, TableFolder& folder)
      : folder_(folder),
        here_(trace.catalog.sources().size()),
        vcpus_(trace.catalog, catalog(), [this](const VcpuShare& share) { add_share(share); }),
        requests_(catalog(), [this](MachineId machine, const BlockRequest& request,
                                    Nanos error) { add_request(machine, request, error); }),
        devices_(catalog(), window.from, window.to, [](const IdleGap&) {}) {
    open_.on_unpaired = [this](const auto& slice) { add_slice(slice.note.get(), nullptr); };
    devices_.on_command = [this](const Event& event, Nanos duration, std::optional<Nanos> queued) {
      add_command(event, duration, queued);
    };
  }

  void finish() override {
    open_.finish();
    vcpus_.finish();
  }

  void add_ledgers(const Catalog& whole, Period window, bool is_whole) {
    for (const SourceInfo& source : whole.sources()) {
      const SourceStatus& status = whole.status(source.id);
      const Ledger& ledger = status.ledger;
      const Counts& here = here_[raw(source.id)];
      columns::Table::Row row = folder_.add(kLedgers, source.machine, window.start);
      row.time(window.end - window.start)
          .text(whole.machine(source.machine).name)
          .text(source.name)
          .id(raw(source.pid));
      row.count(here.records)
          .count(here.lost)
          .count(here.breaks)
          .count(ledger.produced)
          .count(ledger.written);
      for (const Fate& fate : kFates) row.count(ledger.*fate.count);
      // A rotated file or a snapshot ends while its sources still run.
      const bool is_known = is_whole && status.ending < Ending::kVanished;
      row.count(ledger.late)
          .count(ledger.deferred)
          .text(name_of(status.ending))
          .flag(is_known)
          .text(status.clock_method);
      row.bound(status.median_error).bound(status.max_error).bound(whole.trace().wall_clock_error);
    }
  }

 private:
  // A ledger counts from the start of the recording. These are of this part alone, and so can be added up.
  struct Counts {
    uint64_t records = 0;
    uint64_t lost = 0;
    uint64_t breaks = 0;
  };

  void consume(std::span<const Event> events) override {
    devices_.add(events);
    for (const Event& event : events) {
      const EventRole& role = roles_.of(event);
      const LaneInfo& lane = catalog().lane(event.lane);
      Counts& here = here_[raw(lane.source)];
      here.records += role.marker ? 0 : 1;
      here.lost += role.marks_loss ? event.payload[0] : 0;
      here.breaks += role.sign == EventRole::Sign::kClockBreak ? 1 : 0;
      vcpus_.add(event, role);
      requests_.add(event, role);
      if (lane.spec.kind == LaneKind::kQueue) continue;
      if (role.kind == EventKind::kSpan) add_slice(event, nullptr);
      if (role.kind == EventKind::kBegin) open_.begin(stack_of(catalog(), event), event.schema).assign(event);
      if (role.kind != EventKind::kEnd) continue;
      if (const auto* slice = open_.end(stack_of(catalog(), event), event.schema).slice)
        add_slice(slice->note.get(), &event);
    }
  }

  const std::string& name_of_machine(MachineId machine) const { return catalog().machine(machine).name; }
  std::string_view name_of_vm(std::optional<MachineId> vm) const {
    return vm ? std::string_view(name_of_machine(*vm)) : "";
  }
  std::string_view comm_of(MachineId machine, Tid tid) const {
    const ThreadName* thread = catalog().thread(machine, tid);
    return thread != nullptr ? std::string_view(thread->name) : "";
  }

  void add_slice(const Event& begin, const Event* end) {
    const MachineId machine = catalog().source_of(begin.lane).machine;
    columns::Table::Row row = folder_.add(kSlices, machine, begin.time);
    row.time(query::Subject{catalog(), begin, end}.duration())
        .bound(std::max(begin.error, end != nullptr ? end->error : 0ns));
    row.text(name_of_machine(machine)).text(catalog().schema(begin.schema).full_name());
    row.id(raw(catalog().pid_of(begin))).id(raw(begin.tid)).text(comm_of(machine, begin.tid));
    row.text(json_.of(begin));
    row.text(end != nullptr ? json_.of(*end) : "");
  }

  void add_share(const VcpuShare& share) {
    const Thief thief = share.thief.value_or(Thief{.id = -1});
    folder_.add(kStates, share.vcpu.host, share.start)
        .time(share.end - share.start)
        .text(name_of_machine(share.vcpu.machine))
        .id(static_cast<int32_t>(share.vcpu.index))
        .text(name_of(share.state))
        .text(share.exit_reason)
        .flag(share.begins_exit)
        .text(thief.id == 0 ? "(idle)" : thief.name)
        .id(thief.id)
        .text(name_of_vm(share.thief ? std::optional(thief.machine) : std::nullopt))
        .text(name_of_vm(thief.vm));
  }

  void add_request(MachineId machine, const BlockRequest& request, Nanos error) {
    const ThreadName* thread = catalog().thread(machine, request.submitter);
    folder_.add(kRequests, machine, request.start)
        .time(request.end - request.start)
        .bound(error)
        .text(name_of_machine(machine))
        .text(disk_name(catalog().machine(machine), request.disk))
        .text(name_of(request.operation))
        .count(bytes_of(request))
        .id(raw(thread != nullptr ? thread->pid : kNoPid))
        .id(raw(request.submitter))
        .text(comm_of(machine, request.submitter))
        .text(name_of_vm(vcpus_.processes().vm_of(machine, request.submitter, request.start)));
  }

  void add_command(const Event& event, Nanos duration, std::optional<Nanos> queued) {
    const SourceInfo& source = catalog().source_of(event.lane);
    folder_.add(kCommands, source.machine, event.time)
        .time(duration)
        .bound(event.error)
        .text(name_of_machine(source.machine))
        .text(source.name)
        .text(catalog().lane(event.lane).spec.name)
        .text(catalog().schema(event.schema).full_name())
        .time(queued)
        .flag(roles_.of(event).is_part)
        .id(raw(source.pid))
        .text(json_.of(event));
  }

  TableFolder& folder_;
  std::vector<Counts> here_;  // By source.
  EventRoles roles_{catalog()};
  JsonArguments json_{catalog()};
  SliceTracker<OwnedEvent> open_{catalog(), kAnyDepth};
  VcpuShares vcpus_;
  BlockStream requests_;
  DeviceSummary devices_;
};

void add_causes(TableFolder& folder, const why::Explanation& answer, const Catalog& catalog) {
  if (answer.slowest.empty()) return;
  const why::SlowSlice& slowest = answer.slowest.front();
  const std::string& machine = slowest.thread.machine;
  const auto known = std::ranges::find(catalog.machines(), machine, &MachineInfo::name);
  for (int32_t place = 0; const why::Cause& cause : answer.causes) {
    folder.add(kCauses, known != catalog.machines().end() ? known->id : kHostMachine, slowest.start)
        .text(machine)
        .text(slowest.name)
        .count(answer.slices)
        .time(answer.p50)
        .time(answer.p99)
        .text(name_of(answer.ranking))
        .count(answer.ranked)
        .id(++place)
        .text(name_of(cause.kind))
        .text(cause.machine)
        .text(cause.culprit)
        .text(cause.detail)
        .time(cause.time)
        .real(cause.share)
        .flag(cause.inferred)
        .text(answer.verdict);
  }
}

// One answer for each name of slices on each machine. Those with the longest slices come first.
void explain_all(const why::Trace& trace, const Window& window, TableFolder& folder) {
  why::Question question{.window = window, .with_arguments = false, .gaps_of_device = 0};
  const why::Survey survey(trace, question);
  std::multimap<Nanos, size_t, std::greater<>> groups;
  for (size_t place = 0; const auto& group : survey.census().groups()) {
    if (!group->on_device && !group->is_device_call)
      groups.emplace(group->slowest.front().at.duration, place);
    ++place;
  }
  if (groups.size() > kMostExplainedGroups) {
    warn("the table `causes` has only the " + std::to_string(kMostExplainedGroups) +
         " names of slices with the longest ones");
    groups.erase(std::next(groups.begin(), kMostExplainedGroups), groups.end());
  }
  for (const auto& [longest, place] : groups) {
    question.group = place;
    add_causes(folder, why::explain(trace, question, survey), trace.catalog);
  }
}

}  // namespace
}  // namespace tables

size_t write_tables(const why::Trace& trace, const TableOptions& options) {
  using namespace tables;
  const Period window{std::max(options.window.from, trace.catalog.trace().start),
                      std::min(options.window.to, trace.end)};
  TableFolder folder(options.folder, trace.catalog, window.start, window.end, options.host);
  for (const TableShape* shape : {&kSlices, &kStates, &kRequests, &kCommands, &kCauses, &kLedgers})
    folder.open(*shape);
  ModelTables model(trace, options.window, folder);
  trace.play(model, options.window);
  model.add_ledgers(trace.catalog, window, options.is_whole);
  explain_all(trace, options.window, folder);
  return folder.publish();
}

}  // namespace hvtrace::analysis
