#include "cli/recording.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/child.hpp"
#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/installation.hpp"
#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "cli/feed.hpp"
#include "cli/summary.hpp"
#include "export/filter_sink.hpp"
#include "export/text_sink.hpp"
#include "storage/storage.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace::cli {
namespace {

// For a command to end by itself once it has been signalled.
constexpr Nanos kCommandPatience = 2s;

// One line on a terminal, rewritten in place and wiped at the end.
class StatusLine {
 public:
  StatusLine(EventLoop& loop, const Catalog& catalog) : catalog_(catalog) {
    if (::isatty(STDERR_FILENO) != 0) timer_ = loop.every(250ms, [this] { show(); });
  }
  ~StatusLine() {
    if (timer_) std::fputs("\r\033[K", stderr);
  }

 private:
  void show() const {
    Ledger total;
    size_t sources = 0;
    for (const SourceInfo& source : catalog_.sources()) {
      const SourceStatus& status = catalog_.status(source.id);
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

  const Catalog& catalog_;
  Nanos started_ = absolute_now();
  EventLoop::Handle timer_;
};

// Prints each round as it is merged. A reader that goes away ends the recording, not the process.
class LiveSink final : public Sink {
 public:
  explicit LiveSink(TextFormat format) : text_(OutputFile("-"), format) {}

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
  bool reader_gone_ = false;
};

void warn_of_what_is_missing(const RecordingConfig& plan, const Catalog& catalog) {
  for (const std::string& pattern : unmatched_patterns(plan.wish.sources.patterns, catalog)) {
    warn("no event matched '" + pattern + "'; `hvtrace list` shows what there is");
  }
  const auto is_opencl = [](const SourceInfo& source) { return source.name.starts_with("OpenCL "); };
  if (plan.opencl && std::none_of(catalog.sources().begin(), catalog.sources().end(), is_opencl)) {
    warn(
        "the OpenCL layer saw no command queue: either the program made none, or its OpenCL loader does not "
        "load layers (ocl-icd does since 2.3)");
  }
}

}  // namespace

Interruption::Interruption(EventLoop& loop)
    : loop_(loop),
      handle_(loop.on_signals({SIGINT, SIGTERM, SIGHUP}, [this](int number) { signal_ = number; })) {}

void Interruption::check() {
  if (loop_.run_until([&] { return signal_ != 0; }, 1ms))
    throw Error("interrupted before the recording began");
}

int record(EventLoop& loop, Interruption& interruption, const RecordingConfig& plan) {
  ChildOptions command{
      .command = plan.command, .environment = plan.environment, .account = sudo_caller(), .helper = false};
  if (!plan.command.empty()) require_runnable(plan.command.front());
  if (plan.opencl) command.environment.push_back(opencl_layer_setting());
  check(plan.dsp);
  std::optional<LiveSink> live;
  CatalogSink kept;
  Fanout others;
  others.add(kept);
  if (plan.live)
    others.add(live.emplace(plan.live_format == "text" ? TextFormat::kText : TextFormat::kJsonLines));
  if (plan.extra_sink != nullptr) others.add(*plan.extra_sink);
  Storage storage(plan.outputs, plan.storage, others);
  const EventLoop::Handle on_request =
      loop.on_signals({SIGUSR1}, [&](int) { storage.request_snapshot("SIGUSR1"); });

  const std::unique_ptr<Feed> feed = open_feed(loop, interruption, plan, storage.sink());
  DspHelpers dsp_helpers(loop, plan.dsp, feed->source_socket());

  std::optional<Child> child;
  bool exited = false;
  EventLoop::Handle exit_watch;
  if (!plan.command.empty()) {
    command.environment.push_back(std::string(local::kSocketVariable) + "=" + feed->source_socket());
    child.emplace(command);
    exit_watch = loop.on_readable(child->exit_fd(), [&] {
      exited = true;
      exit_watch.reset();
    });
  }
  {
    bool enough = false;
    const EventLoop::Handle polling =
        loop.every(20ms, [&] { enough |= storage.poll(feed->horizon()) || feed->over(); });
    std::optional<StatusLine> status;
    if (!plan.live) status.emplace(loop, kept.catalog);
    loop.run_until(
        [&] { return exited || enough || interruption.signal() != 0 || (live && live->reader_gone()); },
        plan.duration);
  }

  // A command that we, or the user's Ctrl-C, ended has not failed.
  const int status = exited && interruption.signal() == 0 ? *child->wait() : 0;
  if (child && !exited) {
    // A terminal sends Ctrl-C to the command as well.
    if (interruption.signal() == SIGINT) loop.run_until([&] { return exited; }, kCommandPatience / 2);
    child->signal(SIGTERM);
    loop.run_until([&] { return exited; }, kCommandPatience);
    child->signal(SIGKILL);
  }
  feed->stop();
  dsp_helpers.finish();

  if (!live || !live->reader_gone()) {
    std::fputs(source_table(kept.catalog).c_str(), stderr);
    for (const std::string& note : ledger_notes(kept.catalog)) warn(note);
    warn_of_what_is_missing(plan, kept.catalog);
  }
  storage.close();
  if (feed->over()) throw Error("the service ended the recording; the trace has what came until then");
  if (status != 0)
    inform(fmt::format("'{}' failed with status {}; the trace is whole", plan.command.front(), status));
  return status == 0 ? 0 : 1;
}

}  // namespace hvtrace::cli
