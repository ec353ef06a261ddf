#include "recorder/recording.hpp"

#include <csignal>

#include "base/assert.hpp"
#include "base/command_line.hpp"
#include "recorder/trigger_check.hpp"
#include "sources/kernel/event_sets.hpp"

namespace hvtrace {
namespace {

// Which of a kernel's events the user asked for, apart from those that slices need.
query::SliceSink::Recorded recorded_by(const wire::Start& request) {
  return [request](const std::string& machine, const Schema& schema) {
    const EventFilter filter(EventFilter::for_machine(request.patterns, machine));
    return request.kernel && filter.passes(schema.category, schema.name, in_default_set(schema.full_name()));
  };
}

// With the tracepoints that GPU jobs are made of. Patterns that only exclude do so from the default set.
SessionConfig with_gpu_events(SessionConfig session, const StorageConfig& storage) {
  std::vector<std::string>& patterns = session.sources.patterns;
  if (!storage.gpu_jobs) return session;
  if (std::ranges::all_of(patterns, [](const std::string& text) { return Pattern(text).excludes; }))
    patterns.emplace_back("default");
  patterns.insert(patterns.end(), gpu_job_patterns().begin(), gpu_job_patterns().end());
  return session;
}

}  // namespace

Recording::Recording(EventLoop& loop, RecordingConfig config, Sink* also)
    : loop_(loop),
      config_(std::move(config)),
      storage_(loop, config_.outputs, config_.storage, config_.session.sources.slices, also),
      snapshot_signal_(loop.on_signals({SIGUSR1}, [this](int) { storage_.request_snapshot("SIGUSR1"); })) {
  for (const std::string& output : config_.outputs) protect_inputs(config_.dsp, output);
  for (const std::string& warning : trigger_warnings(config_)) warn(warning);
}

Task<> Recording::start(std::unique_ptr<SessionLink> link) {
  link_ = std::move(link);
  return begin_run();
}

Task<> Recording::restart() {
  HVTRACE_ASSERT(link_ != nullptr && config_.storage.mode == StorageMode::kRing);
  return begin_run();
}

Task<> Recording::begin_run() {
  HVTRACE_ASSERT(!running_);
  storage_.watch_triggers(true);
  storage_.set_recorded(recorded_by(config_.session.sources));
  const bool starts_work = config_.runs_command || !config_.dsp.rings.empty() || !config_.dsp.logs.empty();
  config_.session.takes_start_report = true;
  config_.session.duration = starts_work ? kNever : config_.duration;
  const SessionConfig wanted = with_gpu_events(config_.session, config_.storage);
  co_await link_->begin(wanted, storage_);
  running_ = true;
  time_is_up_ = false;
  dsp_helpers_.emplace(loop_, config_.dsp, link_->source_socket());
  co_await dsp_helpers_->await_ready();
  if (config_.duration == kNever) co_return;
  const Nanos elapsed = starts_work ? 0ns : std::min(start_report().elapsed, config_.duration);
  duration_timer_ = loop_.after(config_.duration - elapsed, [this] { time_is_up_ = true; });
}

Task<> Recording::change(SessionConfig session) {
  const SessionConfig wanted = with_gpu_events(session, config_.storage);
  if (running_) co_await link_->begin(wanted, storage_);
  config_.session = std::move(session);
  storage_.set_recorded(recorded_by(config_.session.sources));
}

bool Recording::should_stop() const {
  return running_ && (time_is_up_ || storage_.wants_end() || !link_->running());
}

Task<> Recording::await_horizon(Nanos time) {
  co_await loop_.until([&] { return storage_.horizon() > time || !link_->running(); });
}

Task<> Recording::stop() {
  HVTRACE_ASSERT(running_);
  running_ = false;
  duration_timer_.reset();
  storage_.watch_triggers(false);
  const bool was_running = link_->running();
  co_await link_->end();
  ended_by_recorder_ = !was_running || link_->cut_short();
  for (const std::string& note : start_report().notes) warn(note);
  storage_.finish();
  if (dsp_helpers_) dsp_helpers_->finish();
  dsp_helpers_.reset();
  co_await storage_.catch_up();
}

}  // namespace hvtrace
