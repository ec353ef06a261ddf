#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/output_file.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/summary.hpp"
#include "file/trace_file.hpp"
#include "record/markers.hpp"

namespace hvtrace::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kJsonPieceBytes = size_t{64} << 10;

// The stored ledger of a file that was cut short or damaged is not about the records that it still holds.
class Recount final : public Consumer {
 public:
  explicit Recount(const Catalog& stored) : counted(stored), statuses_(stored.sources().size()) {
    for (const SourceInfo& source : stored.sources()) {
      statuses_[raw(source.id)] = stored.status(source.id);
      statuses_[raw(source.id)].ledger.written = 0;
    }
  }

  void consume(std::span<const Event> events) override {
    for (const Event& event : events) {
      if (is_marker(counted.schema(event.schema))) continue;
      SourceStatus& status = statuses_[raw(counted.lane(event.lane).source)];
      ++status.ledger.written;
      status.max_error = std::max(status.max_error, event.error);
    }
  }
  void finish() override {
    for (const SourceStatus& status : statuses_) counted.apply(status);
  }

  Catalog counted;

 private:
  std::vector<SourceStatus> statuses_;
};

Json describe(const TraceFile& trace, const Catalog& catalog, const SourceInfo& source) {
  const SourceStatus& status = catalog.status(source.id);
  const bool known = trace.complete() && count_is_known(status.ending);
  Json entry{{"machine", catalog.machine(source.machine).name},
             {"name", source.name},
             {"pid", source.pid == kNoPid ? Json() : Json(raw(source.pid))},
             {"produced", known ? Json(status.ledger.produced) : Json()},
             {"records", status.ledger.written}};
  for (const Fate& fate : kFates) entry[std::string(fate.key)] = status.ledger.*fate.count;
  entry.update(
      {{"late", status.ledger.late},
       {"deferred", status.ledger.deferred},
       {"median_err_ns", status.median_error.count()},
       {"max_err_ns", status.max_error.count()},
       {"clock_method", status.clock_method},
       {"drift_ppb", status.drift_ppb},
       {"clock_breaks", status.clock_breaks},
       {"measuring_err_ns", status.measuring_error == 0ns ? Json() : Json(status.measuring_error.count())},
       {"ended", name_of(status.ending)}});
  return entry;
}

// The same as the value's part of a whole document, in which it is `depth` levels down.
std::string json_at_depth(const Json& value, size_t depth) {
  std::string text(2 * depth, ' ');
  for (const char byte : value.dump(2, ' ', true, Json::error_handler_t::replace)) {
    text += byte;
    if (byte == '\n') text.append(2 * depth, ' ');
  }
  return text;
}

// The sources are written a few at a time, since there can be tens of thousands.
void write_json(const TraceFile& trace, const Catalog& catalog, OutputFile& out) {
  const TraceInfo& info = catalog.trace();
  Json all{
      {"complete", trace.complete()},
      {"format_version", trace.file().version()},
      {"bytes", trace.file().size()},
      {"damaged_blocks", trace.damaged_blocks()},
      {"clock", info.absolute_clock ? "absolute" : "continuous"},
      {"start_ns", info.start.count()},
      {"end_ns", trace.last_time().count()},
      {"wall_clock_at_start_ns", info.wall_clock_at_start.count()},
      {"wall_clock_err_ns", is_unknown(info.wall_clock_error) ? Json() : Json(info.wall_clock_error.count())},
      {"machines", Json::array()},
      {"sources", Json::array()}};
  for (const MachineInfo& machine : catalog.machines()) {
    all["machines"].push_back({{"name", machine.name},
                               {"kernel", machine.system.release},
                               {"architecture", machine.system.architecture},
                               {"cpus", machine.system.cpus},
                               {"hostname", machine.system.hostname},
                               {"uuid", machine.uuid}});
  }
  std::string text = json_at_depth(all, 0);
  text.resize(text.rfind(']'));
  bool any = false;
  for (const SourceInfo& source : catalog.sources()) {
    if (source.role == SourceRole::kCollector && catalog.status(source.id).ledger.produced == 0) continue;
    text += std::exchange(any, true) ? ",\n" : "\n";
    text += json_at_depth(describe(trace, catalog, source), 2);
    if (text.size() >= kJsonPieceBytes) out.write(std::exchange(text, {}));
  }
  out.write(text + (any ? "\n  ]\n}\n" : "]\n}\n"));
}

std::string as_text(const TraceFile& trace, const Catalog& catalog) {
  const TraceInfo& info = catalog.trace();
  std::string state = trace.file().ended() ? "complete" : "cut short";
  if (trace.damaged_blocks() > 0) state = fmt::format("{} damaged blocks", trace.damaged_blocks());
  std::vector<std::vector<std::string>> facts{
      {"file", fmt::format("{}, {}, format {}, {}", printable(trace.file().path()),
                           format_size(trace.file().size()), trace.file().version(), state)},
      {"length", fmt::format("{}, on the host's {} clock", format_duration(trace.last_time() - info.start),
                             info.absolute_clock ? "absolute" : "continuous")}};
  if (info.wall_clock_at_start > 0ns) {
    facts.push_back({"dates", is_unknown(info.wall_clock_error)
                                  ? "by the wall clock, whose error is unknown"
                                  : "by the wall clock, within " + format_duration(info.wall_clock_error)});
  }
  for (const MachineInfo& machine : catalog.machines()) {
    const SystemInfo& system = machine.system;
    const std::string about =
        system.release.empty() ? ""
                               : fmt::format(": Linux {}, {}, {} CPU{}", system.release, system.architecture,
                                             system.cpus, system.cpus == 1 ? "" : "s");
    const std::string hostname = system.hostname.empty() ? "" : ", host name " + system.hostname;
    facts.push_back({"machine", printable(machine.name + about + hostname)});
  }

  Ledger total;
  bool known = trace.complete();
  for (const SourceInfo& source : catalog.sources()) {
    const SourceStatus& status = catalog.status(source.id);
    total.produced += status.ledger.produced;
    total.written += status.ledger.written;
    for (const Fate& fate : kFates) total.*fate.count += status.ledger.*fate.count;
    known &= count_is_known(status.ending);
  }
  std::string ledger = known ? format_count(total.produced) + " produced = " : "an unknown number produced: ";
  ledger += format_count(total.written) + " written";
  for (const Fate& fate : kFates) {
    if (total.*fate.count > 0 || fate.key == "lost")
      ledger += fmt::format(" + {} {}", format_count(total.*fate.count), fate.key);
  }
  facts.push_back({"ledger", ledger});

  std::string text = format_table(facts, "ll") + "\n" + source_table(catalog);
  for (const std::string& note : ledger_notes(catalog)) text += printable(note) + "\n";
  return text;
}

int run_info(const std::string& path, bool json) {
  TraceFile trace(path);
  trace.verify();
  Recount recount(trace.catalog());
  if (!trace.complete()) trace.replay(recount);
  OutputFile out("-");
  json ? write_json(trace, recount.counted, out) : out.write(as_text(trace, recount.counted));
  return 0;
}

}  // namespace

void add_info(Command program) {
  const auto arguments = std::make_shared<std::pair<std::string, bool>>();
  program.subcommand("info", "Show a trace's sources, their clocks, and what became of their records")
      .example("hvtrace info demo.hvt")
      .argument("FILE", arguments->first, "A .hvt file")
      .required()
      .flag("--json", arguments->second, "For programs")
      .run([arguments] { return run_info(arguments->first, arguments->second); });
}

}  // namespace hvtrace::cli
