#include "cli/recording.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "cli/summary.hpp"
#include "export/filter_sink.hpp"
#include "export/text_sink.hpp"

namespace hvtrace::cli {
namespace {

// One line on a terminal, rewritten in place and wiped at the end.
class StatusLine {
 public:
  StatusLine(EventLoop& loop, const StorageThread& storage) : storage_(storage) {
    if (::isatty(STDERR_FILENO) != 0) timer_ = loop.every(250ms, [this] { show(); });
  }
  ~StatusLine() {
    if (timer_) std::fputs("\r\033[K", stderr);
  }

 private:
  void show() const {
    const Catalog catalog = storage_.catalog();
    Ledger total;
    size_t sources = 0;
    for (const SourceInfo& source : catalog.sources()) {
      const SourceStatus& status = catalog.status(source.id);
      total.written += status.ledger.written;
      total.lost += status.ledger.lost;
      total.late += status.ledger.late;
      if (source.role != SourceRole::kCollector && status.ending == Ending::kRunning) ++sources;
    }
    // The cursor goes back to the start, where a command's own output then overwrites the line.
    fmt::print(stderr, "\r\033[K{} s  {} sources  {} records  {} lost  {} late  (Ctrl-C stops)\r",
               (absolute_now() - started_) / 1s, sources, format_count(total.written),
               format_count(total.lost), format_count(total.late));
  }

  const StorageThread& storage_;
  Nanos started_ = absolute_now();
  EventLoop::Handle timer_;
};

// Prints each round as it is merged, on the storage's thread. A reader that goes away ends the recording, not
// the process.
class LiveSink final : public Sink {
 public:
  explicit LiveSink(TextFormat format) : text_(OutputFile("-"), format) {}

  // For any thread.
  bool reader_gone() const { return reader_gone_; }

  void write(const SharedBatch& batch) override {
    try {
      if (reader_gone_) return;
      text_.write(batch);
      if (batch->has_records()) text_.flush();
    } catch (const OutputFile::ReaderGone&) {
      reader_gone_ = true;
    }
  }
  void flush() override {}
  void finish() override {}

 private:
  TextSink text_;
  std::atomic<bool> reader_gone_ = false;
};

void warn_if_absent(const query::SliceSpec& slice, const Catalog& catalog) {
  const bool began =
      std::any_of(catalog.schemas().begin(), catalog.schemas().end(), [&](const Schema& schema) {
        return schema.kind != EventKind::kEnd && schema.full_name() == slice.event_name();
      });
  const bool has_machine =
      std::any_of(catalog.machines().begin(), catalog.machines().end(),
                  [&](auto& machine) { return slice.begin.events.front().covers_machine(machine.name); });
  // A slice's own probes are not in the catalog.
  const std::vector<std::string> problems =
      slice.probes.empty() ? query::slice_problems(catalog, {&slice, 1}) : std::vector<std::string>{};
  if (!has_machine)
    return warn("no " + slice.event_name() + " began, since its machine was not recorded; add --vm");
  for (const std::string& problem : problems) warn(problem);
  if (!began && problems.empty())
    warn("no " + slice.event_name() + " began on " + (slice.machine.empty() ? "any machine" : slice.machine) +
         "; check that its code ran, and there");
}

void warn_of_idle_layers(const RecordCommand& command, const Catalog& catalog) {
  const auto has_device = [&](std::string_view start) {
    return std::ranges::any_of(catalog.sources(), [&](const SourceInfo& source) {
      return source.role == SourceRole::kDevice && source.name.starts_with(start);
    });
  };
  // NVTX needs no device, and a CUDA layer that could not start has said so itself.
  const bool saw_cuda =
      has_device("CUDA ") || std::ranges::any_of(catalog.schemas(), [](const Schema& schema) {
        return schema.category == "cuda" || schema.category == "nvtx";
      });
  if (command.layers.opencl && !has_device("OpenCL ")) {
    warn(
        "the OpenCL layer saw no command queue: either the program made none, or its OpenCL loader does not "
        "load layers (ocl-icd does since 2.3)");
  }
  if (command.layers.vulkan && !has_device("Vulkan ")) {
    warn(
        "the Vulkan layer saw no device: either the program made none, or its Vulkan loader does not know "
        "VK_ADD_LAYER_PATH (it does since 1.3.207)");
  }
  if (command.layers.cuda && !saw_cuda)
    warn("the CUDA layer saw nothing: either the program used neither CUDA nor NVTX, or it found no driver");
  if (command.recording.storage.gpu_jobs && !saw_cuda && !has_device(""))
    warn(
        "--gpu saw no GPU work, from a program's layers or from a kernel; `hvtrace doctor` shows what is "
        "there");
}

void print_summary(const RecordCommand& command, const Catalog& catalog) {
  std::fputs(source_table(catalog).c_str(), stderr);
  for (const std::string& note : ledger_notes(catalog)) warn(note);
  for (const std::string& pattern : unmatched_patterns(command.recording.session.sources.patterns, catalog)) {
    if (std::ranges::count(command.implied_patterns, pattern) > 0) continue;
    warn("no event matched '" + pattern + "'; `hvtrace list` shows what there is");
  }
  for (const query::SliceSpec& slice : query::parse_slices(command.recording.session.sources.slices))
    warn_if_absent(slice, catalog);
  warn_of_idle_layers(command, catalog);
}

}  // namespace

int record(EventLoop& loop, Interruption& interruption, RecordCommand command) {
  service::ForegroundOptions& options = command.foreground;
  if (!options.command.empty()) require_runnable(options.command.front());
  command.layers.all_installed = command.recording.storage.gpu_jobs && !options.command.empty();
  for (std::string& setting : command.layers.environment()) options.environment.push_back(std::move(setting));
  check(command.recording.dsp);
  command.recording.runs_command = !options.command.empty();

  std::optional<LiveSink> live;
  Fanout others;
  if (command.live)
    others.add(live.emplace(command.live_format == "text" ? TextFormat::kText : TextFormat::kJsonLines));
  if (command.extra_sink != nullptr) others.add(*command.extra_sink);
  const auto reader_gone = [&] { return (live && live->reader_gone()) || command.extra_reader_gone(); };
  Recording recording(loop, command.recording, &others);
  loop.run(interruption.guard(service::start_in_foreground(loop, recording, options)));

  std::optional<StatusLine> status_line;
  if (!live && !command.prints_meanwhile) status_line.emplace(loop, recording.storage());
  const int status =
      loop.run(service::run_in_foreground(loop, recording, options, interruption, reader_gone));
  status_line.reset();

  loop.run(recording.stop());
  if (!reader_gone()) print_summary(command, recording.storage().catalog());
  loop.run(recording.close());
  if (recording.cut_short()) throw Error("the recording was cut short; the trace has what came until then");
  if (recording.ended_by_recorder())
    throw Error("the service ended the recording; the trace has what came until then");
  if (status != 0)
    inform(fmt::format("'{}' failed with status {}; the trace is whole", options.command.front(), status));
  // It is not thrown, since the caller may go on to read the trace.
  const std::string failure = recording.start_report().failure;
  if (!failure.empty()) inform(failure);
  return status == 0 && failure.empty() ? 0 : 1;
}

}  // namespace hvtrace::cli
