#include "machines/guest.hpp"

#include "base/command_line.hpp"
#include "base/machine_clock.hpp"

namespace hvtrace {
namespace {

// Round trips get quicker as caches warm up. With KVM's offset any one of them is exact.
constexpr int kPingsInBurst = 24;
constexpr int kPingsWhenExact = 3;
// One thread makes them all, so with many guests more of them would only wait for each other.
constexpr int kPingsOfAllGuests = 8 * kPingsInBurst;
// A slow guest's burst is cut short, because its records wait for the end of it.
constexpr uint64_t kFewestPings = 2;
constexpr Nanos kLongestBurst = 40ms;
constexpr Nanos kSilence = 300ms;
// So that a guest cannot fill the host's log.
constexpr int kMaxWarnings = 100;
constexpr size_t kMaxWarningBytes = 500;

}  // namespace

Guest::Guest(Context& context, MachineId machine, Dialer dial)
    : context_(context),
      name_(context.engine.catalog().machine(machine).name),
      machine_(machine),
      link_(context.loop, std::move(dial), *this) {}

void Guest::on_greeting(const wire::Greeting& greeting, bool resumed) {
  if (resumed) {
    // They keep their numbers and times, so an answer to the first sending is still taken.
    if (pings_left_ > 0 && ping_sent_.time < greeting.hello_sent) link_.send(wire::Ping{ping_number_});
    if (flush_ && flush_->sent < greeting.hello_sent) link_.send(wire::Flush{flush_->number});
    return send_request();
  }
  detach(Ending::kVanished, "its agent was restarted");
  if (idle_) return;
  const Nanos now = continuous_now();
  const SystemInfo& system = greeting.system;
  context_.engine.describe_machine(machine_, {system.release.substr(0, kMaxNameBytes),
                                              system.architecture.substr(0, kMaxNameBytes), system.cpus});
  feed_.emplace(context_.engine, context_.allowances, machine_,
                clock_.emplace(context_.engine, facts_, context_.exact_sync).id(), now);
  context_.engine.mark(feed_->collector(), Marker::kAttach, now);
  paused_ = false;
  warnings_left_ = kMaxWarnings;
  phase_ = Phase::kSynchronizing;
  begin_burst();
}

void Guest::send_request() {
  if (phase_ == Phase::kStarting || (recording() && !confirmed())) link_.send(request_);
  if (phase_ == Phase::kStopping) link_.send(wire::Stop{});
}

void Guest::want() {
  if (!std::exchange(idle_, false) || attached()) return;
  link_.start_anew();
}

bool Guest::start(wire::Start request) {
  request.serial = request_.serial;
  if (std::exchange(requested_, true) && request == request_) return false;
  request_ = std::move(request);
  ++request_.serial;
  refusal_.clear();
  rejoined_ = !attached();
  if (phase_ == Phase::kReady) phase_ = Phase::kStarting;
  send_request();
  return true;
}

void Guest::on_started(const wire::Started& started) {
  if (phase_ == Phase::kStarting) phase_ = Phase::kRecording;
  if (!recording() || started.serial != request_.serial) return;
  answered_ = started.serial;
  refusal_ = started.error;
  if (!refusal_.empty() && rejoined_) warn(name_ + ": " + refusal_);
  for (const std::string& warning : started.warnings) warn(name_ + ": " + warning);
}

void Guest::list() {
  inventory_ = {};
  link_.send(wire::List{});
}

void Guest::flush(uint64_t round) {
  if (!synchronized() || flush_) return;
  // Flushes are answered even if the start was lost, so there would be no silence to notice.
  send_request();
  flush_ = {round, continuous_now()};
  link_.send(wire::Flush{round});
}

bool Guest::is_silent() const { return flush_ && continuous_now() - flush_->sent > kSilence; }

void Guest::sample_clock() {
  if (phase_ == Phase::kRecording && !flush_ && pings_left_ == 0 && !paused_) begin_burst();
}

void Guest::on_flushed(const wire::Flushed& flushed, Nanos arrival) {
  if (!flush_ || flush_->number != flushed.round) return;
  clock_->add({flush_->sent, as_ticks(flushed.clock), arrival});
  flush_.reset();
  if (pings_left_ == 0) begin_burst();
}

void Guest::begin_burst() {
  const int share = kPingsOfAllGuests / static_cast<int>(std::max<size_t>(context_.attached, 1));
  pings_left_ = clock_->is_exact() ? kPingsWhenExact : std::clamp(share, kPingsWhenExact, kPingsInBurst);
  burst_first_ = ping_number_ + 1;
  burst_began_ = continuous_now();
  burst_prolonged_ = false;
  ping();
}

void Guest::ping() { ping_sent_ = link_.send_timed(wire::Ping{++ping_number_, pings_left_ > 1}); }

void Guest::on_pong(const wire::Pong& pong, Nanos arrival) {
  if (pings_left_ == 0 || pong.number != ping_number_) return;
  clock_->add(ping_sent_, pong, arrival);
  if (arrival - burst_began_ > kLongestBurst && ping_number_ - burst_first_ + 1 >= kFewestPings)
    pings_left_ = 1;
  // A trip that held a pause or a sleep cannot show where the clock is now, and the round would smear the
  // break over all that came before it.
  if (arrival - ping_sent_.time > kSilence && !std::exchange(burst_prolonged_, true))
    pings_left_ = std::max(pings_left_, 2);
  if (--pings_left_ > 0) return ping();
  end_burst();
}

void Guest::end_burst() {
  clock_->end_round();
  if (phase_ == Phase::kSynchronizing) {
    phase_ = requested_ ? Phase::kStarting : Phase::kReady;
    send_request();
  } else if (phase_ == Phase::kLastSamples) {
    if (left_by_itself_)
      context_.engine.mark(feed_->collector(), Marker::kDetach, continuous_now(), {"its agent was stopped"});
    detach(Ending::kStopped, {});
    link_.send(wire::Bye{});
    link_.restart();
  }
  context_.on_round_done();
}

void Guest::on_report(wire::Report& report, Nanos arrival) {
  inventory_.take(report);
  if (!feed_) return;
  if (const auto* pong = std::get_if<wire::Pong>(&report)) return on_pong(*pong, arrival);
  clock_->observe(report);
  feed_->handle(report, arrival);
  if (const auto* flushed = std::get_if<wire::Flushed>(&report)) on_flushed(*flushed, arrival);
  if (const auto* started = std::get_if<wire::Started>(&report)) on_started(*started);
  if (const auto* warning = std::get_if<wire::Warning>(&report); warning != nullptr && warnings_left_ > 0) {
    --warnings_left_;
    warn(name_ + ": " + warning->text.substr(0, kMaxWarningBytes));
  }
  if (std::holds_alternative<wire::Stopped>(report)) {
    left_by_itself_ = phase_ != Phase::kStopping;
    phase_ = Phase::kLastSamples;
    begin_burst();
  }
}

void Guest::stop() {
  idle_ = true;
  requested_ = false;
  if (phase_ < Phase::kStarting) return detach(Ending::kStopped, {});
  if (phase_ == Phase::kLastSamples) return;
  phase_ = Phase::kStopping;
  send_request();
}

void Guest::detach(Ending ending, std::string_view cause) {
  if (!feed_) return;
  const Nanos now = continuous_now();
  clock_->end_round();
  // Its records are all here once it has said that it stopped.
  if (phase_ == Phase::kLastSamples) ending = Ending::kStopped;
  if (ending != Ending::kStopped) context_.engine.mark(feed_->collector(), Marker::kDetach, now, {cause});
  feed_->end(ending, now);
  feed_.reset();
  phase_ = Phase::kAbsent;
  flush_.reset();
  pings_left_ = 0;
  answered_ = 0;
  rejoined_ = true;
}

void Guest::on_broken(Ending ending, const std::string& cause) {
  // The hypervisor will say whether it is gone for good.
  if (paused_ && ending == Ending::kVanished) return;
  if (ending == Ending::kExpelled) warn(name_ + ": " + cause);
  detach(ending, cause);
  link_.restart();
}

void Guest::gone(const std::string& cause) {
  paused_ = false;
  on_broken(Ending::kVanished, cause);
}

void Guest::paused(Nanos when) {
  if (!std::exchange(paused_, true)) context_.engine.machine_paused(machine_, when);
}

void Guest::resumed() {
  paused_ = false;
  if (!link_.has_stream()) link_.nudge();
}

}  // namespace hvtrace
