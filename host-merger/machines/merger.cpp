#include "machines/merger.hpp"

#include <algorithm>

#include "base/assert.hpp"
#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/machine_clock.hpp"

namespace hvtrace {
namespace {

constexpr Nanos kRoundPeriod = 100ms;
// How often it looks whether a round is due.
constexpr Nanos kTickPeriod = 10ms;
constexpr Nanos kUnhurriedTickPeriod = 200ms;
// Merging waits this long for the round's answers, so that it does not delay their clock samples.
constexpr Nanos kRoundPatience = 50ms;
// What a crash can cost, beyond the records that still wait for the horizon.
constexpr Nanos kSinkFlushPeriod = 500ms;
// At the end, a guest is waited for this long after its last sign of life, and this long in all.
constexpr Nanos kStopPatience = 4s;
constexpr Nanos kLongestStop = 60s;
constexpr Nanos kListPatience = 5s;

HostTime host_time() {
  HostTime best{.slack = kNever};
  for (int attempt = 0; attempt < 3; ++attempt) {
    const Nanos before = continuous_now();
    const Nanos absolute = absolute_now();
    const Nanos after = continuous_now();
    const Nanos slack = (after - before) / 2 + 1ns;
    if (slack < best.slack) best = {after, before + slack - absolute, slack};
  }
  // A host that has never slept has the two clocks exactly equal.
  if (std::chrono::abs(best.asleep) <= best.slack) best.asleep = best.slack = 0ns;
  best.now = continuous_now();
  return best;
}

}  // namespace

Merger::Merger(EventLoop& loop, const MergerOptions& options, Requests requests, Sink& sink)
    : loop_(loop),
      requests_(std::move(requests)),
      sink_(sink),
      engine_(options.merge, sink, host_time(), read_clock(CLOCK_REALTIME)),
      allowances_(options.allowance_bytes),
      context_{loop, engine_, allowances_, [this] { end_round_if_done(); }, options.exact_sync},
      collector_(
          loop, [this](wire::Report report) { on_host_report(std::move(report)); }, options.source_socket) {
  engine_.describe_machine(engine_.add_machine("host"), this_system());
}

Merger::~Merger() = default;

Guest* Merger::find_guest(const std::string& name) {
  const auto found =
      std::find_if(guests_.begin(), guests_.end(), [&](const Guest& guest) { return guest.name() == name; });
  return found == guests_.end() ? nullptr : &*found;
}

Guest& Merger::add_guest(const std::string& name, Dialer dial) {
  if (name == "host" || find_guest(name) != nullptr)
    throw UsageError("two machines are named '" + name + "'; rename one with --vm NAME=VM");
  const std::vector<MachineInfo>& machines = catalog().machines();
  const auto earlier = std::find_if(machines.begin(), machines.end(),
                                    [&](const MachineInfo& machine) { return machine.name == name; });
  const MachineId id = earlier != machines.end() ? earlier->id : engine_.add_machine(name);
  Guest& guest = guests_.emplace_back(context_, id, std::move(dial));
  guest.clock_facts().find_standstill = [this, machine = guest.machine()](Nanos since) {
    if (continuous_now() - since > 2 * kRoundPeriod) collector_.drain_kernel();
    return activity_.find_standstill(machine, since);
  };
  guest.clock_facts().fit_to_run_time = [this, machine = guest.machine()](
                                            std::span<const CpuReading> readings, Offsets allowed) {
    if (activity_.has_run(machine)) collector_.drain_kernel();
    return activity_.fit(machine, readings, allowed);
  };
  if (std::optional<wire::Start> request = requests_(name)) {
    guest.want();
    if (next_round_) guest.start(std::move(*request));
  }
  limit_kvm_events();
  return guest;
}

void Merger::remove_guest(const Guest& guest) {
  const auto found = std::find_if(guests_.begin(), guests_.end(), [&](auto& one) { return &one == &guest; });
  HVTRACE_ASSERT(found != guests_.end());
  found->detach(Ending::kStopped, {});
  activity_.forget(guest.machine());
  guests_.erase(found);
  limit_kvm_events();
}

void Merger::choose_guests() {
  for (Guest& guest : guests_) {
    if (requests_(guest.name())) {
      guest.want();
    } else if (!guest.idle()) {
      guest.stop();
    }
  }
  limit_kvm_events();
}

void Merger::map_vcpu(const Guest& guest, uint32_t index, Tid thread, bool emulated, Nanos from) {
  const size_t known = catalog().vcpus().size();
  engine_.map_vcpu(guest.machine(), index, thread, emulated, from);
  activity_.watch(guest.machine(), index, thread);
  if (catalog().vcpus().size() != known) limit_kvm_events();
}

// Restricts KVM events to the recorded VMs' vCPU threads. Uses no filter if there are none, or if any are
// unknown.
void Merger::limit_kvm_events() {
  std::vector<Tid> threads;
  for (const Guest& guest : guests_) {
    const size_t before = threads.size();
    for (const VcpuInfo& vcpu : catalog().vcpus()) {
      if (vcpu.machine == guest.machine() && !guest.idle()) threads.push_back(vcpu.thread);
    }
    if (threads.size() == before && !guest.idle()) return collector_.limit_kvm_events(std::nullopt);
  }
  collector_.limit_kvm_events(threads.empty() ? std::nullopt : std::optional(threads));
}

void Merger::on_host_report(wire::Report report) {
  activity_.observe(report);
  host_inventory_.take(report);
  wire::ThreadNames withdrawn = reaper_.observe(report);
  if (host_) host_->handle(report, continuous_now());
  if (!withdrawn.threads.empty()) on_host_report(std::move(withdrawn));
  if (const auto* warning = std::get_if<wire::Warning>(&report)) warn(warning->text);
  if (auto* started = std::get_if<wire::Started>(&report)) host_started_ = std::move(*started);
  if (std::holds_alternative<wire::Stopped>(report)) host_stopped_ = true;
  if (std::holds_alternative<wire::Flushed>(report)) {
    host_flushing_ = false;
    end_round_if_done();
  }
}

void Merger::wake() {
  if (host_) return;
  engine_.advance(host_time());
  host_.emplace(engine_, allowances_, kHostMachine, kHostClock, continuous_now());
}

void Merger::ask_guests() {
  choose_guests();
  for (Guest& guest : guests_) {
    if (std::optional<wire::Start> request = requests_(guest.name())) guest.start(std::move(*request));
  }
}

Task<> Merger::start_host() {
  HVTRACE_ASSERT(host_.has_value());
  wire::Start request = requests_("host").value_or(wire::Start{.patterns = {"!*"}, .kernel = false});
  request.serial = ++host_serial_;
  collector_.start(request);
  co_await loop_.until([this] { return host_started_.serial == host_serial_; });
  if (!host_started_.error.empty()) throw Error(host_started_.error);
  for (const std::string& warning : host_started_.warnings) warn(warning);
  sink_.flush();
  if (next_round_) co_return;
  begin_round();
  next_round_ = loop_.every(tick_period(), [this] { tick(); });
}

Nanos Merger::tick_period() const { return is_unhurried() ? kUnhurriedTickPeriod : kTickPeriod; }
Nanos Merger::round_period() const { return slow_period_.value_or(kRoundPeriod); }

void Merger::set_slow_period(std::optional<Nanos> period) {
  if (std::exchange(slow_period_, period) != period && next_round_)
    next_round_ = loop_.every(tick_period(), [this] { tick(); });
}

Task<std::vector<wire::Listing>> Merger::list(std::string machine, std::string file) {
  const Turns::Turn turn = co_await listing_.take();
  const auto inventory = [&]() -> Inventory* {
    Guest* guest = find_guest(machine);
    return machine == "host" ? &host_inventory_ : guest != nullptr ? &guest->inventory() : nullptr;
  };
  if (machine == "host") {
    host_inventory_ = {};
    collector_.list();
  } else if (Guest* guest = find_guest(machine)) {
    guest->list(std::move(file));
  }
  co_await loop_.until([&] { return inventory() == nullptr || inventory()->complete; }, kListPatience);
  if (inventory() == nullptr || !inventory()->complete)
    throw Error(machine + ": no agent answered; check that the guest runs");
  std::vector<wire::Listing> sources = std::exchange(inventory()->sources, {});
  co_return sources;
}

void Merger::tick() {
  const bool behind = sink_is_behind();
  collector_.hold(behind);
  if (behind || round_deadline_) return;
  const Nanos since = absolute_now() - round_began_;
  if (since >= round_period() - tick_period() / 2 || engine_.filling()) {
    begin_round();
  } else if (!is_unhurried() && since >= kRoundPeriod / 2 && !std::exchange(sampled_between_, true)) {
    // A bound grows with the distance to the nearest samples, and this halves it.
    for (Guest& guest : guests_) guest.sample_clock();
  }
}

void Merger::begin_round() {
  ++round_;
  sampled_between_ = false;
  round_began_ = absolute_now();
  round_deadline_ = loop_.after(kRoundPatience, [this] { end_round(); });
  host_flushing_ = true;
  context_.attached =
      static_cast<size_t>(std::count_if(guests_.begin(), guests_.end(), std::mem_fn(&Guest::attached)));
  for (Guest& guest : guests_) {
    guest.link().expect_answers_every(round_period());
    guest.flush(round_);
  }
  collector_.flush(round_);
}

void Merger::end_round_if_done() {
  const auto busy = [](const Guest& guest) { return guest.in_round(); };
  if (round_deadline_ && !host_flushing_ && std::none_of(guests_.begin(), guests_.end(), busy)) end_round();
}

void Merger::end_round() {
  round_deadline_.reset();
  engine_.advance(host_time());
  if (absolute_now() - sink_flushed_ >= kSinkFlushPeriod) {
    sink_flushed_ = absolute_now();
    sink_.flush();
  }
  on_round();
}

Task<> Merger::collect_rest() {
  next_round_.reset();
  round_deadline_.reset();
  for (Guest& guest : guests_) guest.stop();
  host_stopped_ = false;
  collector_.hold(false);
  collector_.stop();
  const auto delivering = [](const Guest& guest) { return guest.attached() && !guest.is_paused(); };
  const auto done = [&] { return host_stopped_ && std::none_of(guests_.begin(), guests_.end(), delivering); };
  const auto more_will_come = [](const Guest& guest) { return guest.owes_records() && guest.answers(); };
  const EventLoop::Handle sampling = loop_.every(kRoundPeriod, [this] {
    for (Guest& guest : guests_) guest.sample_clock();
  });
  // The wait goes on for as long as records keep coming, or an agent that has more of them answers.
  const Nanos deadline = absolute_now() + kLongestStop;
  uint64_t seen = UINT64_MAX;
  while (!done() && absolute_now() < deadline &&
         (engine_.chunks_submitted() != seen || std::ranges::any_of(guests_, more_will_come))) {
    seen = engine_.chunks_submitted();
    co_await loop_.until(done, kStopPatience);
  }
  co_await loop_.until([this] { return host_stopped_; });
  for (Guest& guest : guests_) {
    // It may still be disabling its events, which needs no host.
    const bool has_delivered = !guest.owes_records() && guest.answers() && !guest.is_paused();
    guest.detach(has_delivered ? Ending::kStopped : Ending::kVanished,
                 guest.is_paused() ? "paused at the end" : "no answer at the end");
  }
}

Task<> Merger::pause() {
  if (!host_) co_return;
  co_await collect_rest();
  host_->end(Ending::kStopped, continuous_now());
  host_.reset();
  // Records may still wait for clock samples that will not come. The engine gives up on those in time.
  const Nanos ended = continuous_now();
  engine_.advance(host_time());
  while ((engine_.held_bytes() > 0 || engine_.horizon() <= ended) &&
         continuous_now() - ended < kStopPatience) {
    co_await loop_.sleep(kTickPeriod);
    engine_.advance(host_time());
  }
}

}  // namespace hvtrace
