#include "session/guest.hpp"

#include "base/machine_clock.hpp"
#include "record/patterns.hpp"

namespace hvtrace {
namespace {

constexpr int kPingsInBurst = 8;

}  // namespace

Guest::Guest(Context& context, const std::string& name, Dialer dial, wire::Start request)
    : context_(context),
      name_(name),
      machine_(context.engine.add_machine(name)),
      request_(std::move(request)),
      link_(context.loop, std::move(dial), *this) {
  request_.patterns = EventFilter::for_machine(request_.patterns, name);
}

void Guest::on_greeting(const wire::Greeting& greeting, bool resumed) {
  if (resumed) {
    // Either may have been lost. An answer that is only slow is still taken.
    if (pings_left_ > 0) link_.send(wire::Ping{ping_.number});
    if (flush_) link_.send(wire::Flush{flush_->number});
    return send_request();
  }
  detach(Ending::kVanished, "its agent was restarted");
  if (over_) return;
  const Nanos now = continuous_now();
  const SystemInfo& system = greeting.system;
  context_.engine.describe_machine(machine_, {system.release.substr(0, kMaxNameBytes),
                                              system.architecture.substr(0, kMaxNameBytes), system.cpus});
  feed_.emplace(context_.engine, machine_, context_.engine.add_clock({}, kHostClock), now);
  context_.engine.mark(feed_->collector(), Marker::kAttach, now);
  paused_ = saved_ = false;
  phase_ = Phase::kSynchronizing;
  begin_burst();
}

void Guest::send_request() {
  if (phase_ == Phase::kStarting) link_.send(request_);
  if (phase_ == Phase::kStopping) link_.send(wire::Stop{});
}

void Guest::start() {
  wanted_ = true;
  if (phase_ != Phase::kReady) return;
  phase_ = Phase::kStarting;
  send_request();
}

void Guest::on_started(const wire::Started& started) {
  if (phase_ != Phase::kStarting) return;
  phase_ = Phase::kRecording;
  refusal_ = started.error;
  for (const std::string& warning : started.warnings) context_.warn(name_ + ": " + warning);
}

void Guest::flush(uint64_t round) {
  if (phase_ < Phase::kReady || phase_ > Phase::kRecording || flush_ || pings_left_ > 0) return;
  flush_ = {round, continuous_now()};
  link_.send(wire::Flush{round});
}

void Guest::on_flushed(const wire::Flushed& flushed, Nanos arrival) {
  if (!flush_ || flush_->number != flushed.round) return;
  samples_.push_back({flush_->sent, as_ticks(flushed.clock), arrival});
  flush_.reset();
  if (pings_left_ == 0) begin_burst();
}

void Guest::begin_burst() {
  pings_left_ = kPingsInBurst;
  ping();
}

void Guest::ping() {
  ping_ = {ping_.number + 1, continuous_now()};
  link_.send(wire::Ping{ping_.number});
}

void Guest::on_pong(const wire::Pong& pong, Nanos arrival) {
  if (pings_left_ == 0 || pong.number != ping_.number) return;
  samples_.push_back({ping_.sent, as_ticks(pong.clock), arrival});
  if (--pings_left_ > 0) return ping();
  end_burst();
}

void Guest::end_burst() {
  context_.engine.add_samples(feed_->clock(), std::exchange(samples_, {}));
  if (phase_ == Phase::kSynchronizing) {
    phase_ = Phase::kReady;
    if (wanted_) start();
  } else if (phase_ == Phase::kLastSamples) {
    detach(Ending::kStopped, {});
  }
  context_.on_round_done();
}

void Guest::on_report(wire::Report& report, Nanos arrival) {
  if (!feed_) return;
  if (const auto* pong = std::get_if<wire::Pong>(&report)) return on_pong(*pong, arrival);
  feed_->handle(report, arrival);
  if (const auto* flushed = std::get_if<wire::Flushed>(&report)) on_flushed(*flushed, arrival);
  if (const auto* started = std::get_if<wire::Started>(&report)) on_started(*started);
  if (std::holds_alternative<wire::Stopped>(report) && phase_ == Phase::kStopping) {
    phase_ = Phase::kLastSamples;
    begin_burst();
  }
}

void Guest::stop() {
  over_ = true;
  if (phase_ < Phase::kStarting) return detach(Ending::kStopped, {});
  phase_ = Phase::kStopping;
  send_request();
}

void Guest::detach(Ending ending, std::string_view cause) {
  if (!feed_) return;
  const Nanos now = continuous_now();
  context_.engine.add_samples(feed_->clock(), std::exchange(samples_, {}));
  // Its records are all here once it has said that it stopped.
  if (phase_ == Phase::kLastSamples) ending = Ending::kStopped;
  if (ending != Ending::kStopped) context_.engine.mark(feed_->collector(), Marker::kDetach, now, {cause});
  feed_->end(ending, now);
  feed_.reset();
  phase_ = Phase::kAbsent;
  flush_.reset();
  pings_left_ = 0;
}

void Guest::on_broken(Ending ending, const std::string& cause) {
  if (saved_ && ending == Ending::kVanished) return;
  if (ending == Ending::kExpelled) context_.warn(name_ + ": " + cause);
  detach(ending, cause);
  link_.restart();
}

void Guest::paused(Nanos when, bool saved) {
  saved_ |= saved;
  if (!std::exchange(paused_, true)) context_.engine.machine_paused(machine_, when);
}

void Guest::resumed() {
  paused_ = saved_ = false;
  if (!link_.has_stream()) link_.nudge();
}

}  // namespace hvtrace
