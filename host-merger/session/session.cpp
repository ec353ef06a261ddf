#include "session/session.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/machine_clock.hpp"

namespace hvtrace {
namespace {

constexpr Nanos kRoundPeriod = 100ms;
// Merging waits this long for the round's answers, so that it does not delay their clock samples.
constexpr Nanos kRoundPatience = 50ms;
// What a crash can cost, beyond the records that still wait for the horizon.
constexpr Nanos kSinkFlushPeriod = 500ms;
// Enabling a whole kernel's tracepoints takes an emulated guest this long.
constexpr Nanos kStartPatience = 60s;
constexpr Nanos kStopPatience = 4s;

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

Session::Session(EventLoop& loop, const SessionOptions& options, Sink& sink,
                 std::function<void(const std::string&)> warn)
    : loop_(loop),
      options_(options),
      sink_(sink),
      engine_(options.merge, sink, host_time(), read_clock(CLOCK_REALTIME)),
      context_{loop, engine_, std::move(warn), [this] { end_round_if_done(); }, options.exact_sync},
      host_(engine_, engine_.add_machine("host"), kHostClock, continuous_now()),
      collector_(loop, [this](wire::Report report) { on_host_report(std::move(report)); }) {
  engine_.describe_machine(kHostMachine, this_system());
}

Session::~Session() = default;

Guest& Session::add_guest(const std::string& name, Dialer dial) {
  for (const MachineInfo& machine : catalog().machines()) {
    if (machine.name == name)
      throw UsageError("two machines are named '" + name + "'; rename one with --vm NAME=VM");
  }
  Guest& guest = guests_.emplace_back(context_, name, std::move(dial), options_.sources);
  guest.clock_facts().find_standstill = [this, machine = guest.machine()](Nanos since) {
    if (continuous_now() - since > 2 * kRoundPeriod) collector_.drain_kernel();
    return activity_.find_standstill(machine, since);
  };
  guest.clock_facts().fit_to_run_time = [this, machine = guest.machine()](
                                            std::span<const CpuReading> readings, Offsets allowed) {
    if (activity_.has_run(machine)) collector_.drain_kernel();
    return activity_.fit(machine, readings, allowed);
  };
  limit_kvm_events();
  if (running_) guest.start();
  return guest;
}

void Session::map_vcpu(const Guest& guest, uint32_t index, Tid thread, bool emulated) {
  const size_t known = catalog().vcpus().size();
  engine_.map_vcpu(guest.machine(), index, thread, emulated);
  activity_.watch(guest.machine(), index, thread);
  if (catalog().vcpus().size() != known) limit_kvm_events();
}

// To the named VMs, unless there are none, or the threads of one are not known.
void Session::limit_kvm_events() {
  std::vector<Tid> threads;
  std::set<MachineId> mapped;
  for (const VcpuInfo& vcpu : catalog().vcpus()) {
    threads.push_back(vcpu.thread);
    mapped.insert(vcpu.machine);
  }
  const bool all_known = !guests_.empty() && mapped.size() == guests_.size();
  collector_.limit_kvm_events(all_known ? std::optional(threads) : std::nullopt);
}

bool Session::await(Guest& guest, Nanos patience) {
  return loop_.run_until([&] { return guest.synchronized(); }, patience);
}

Nanos Session::horizon() const {
  return engine_.horizon() - (options_.merge.absolute_clock ? host_time().asleep : 0ns);
}

void Session::on_host_report(wire::Report report) {
  activity_.observe(report);
  host_.handle(report, continuous_now());
  if (auto* started = std::get_if<wire::Started>(&report)) host_started_ = std::move(*started);
  if (std::holds_alternative<wire::Stopped>(report)) host_stopped_ = true;
  if (std::holds_alternative<wire::Flushed>(report)) {
    host_flushing_ = false;
    end_round_if_done();
  }
}

void Session::start() {
  // Guests are slower to start, and the host's kernel events would pile up meanwhile.
  for (Guest& guest : guests_) guest.start();
  const auto starting = [](const Guest& guest) { return guest.attached() && !guest.recording(); };
  loop_.run_until([&] { return std::none_of(guests_.begin(), guests_.end(), starting); }, kStartPatience);
  for (const Guest& guest : guests_) {
    if (starting(guest))
      throw Error(guest.name() + ": its agent did not confirm the start; check that the guest runs");
    if (!guest.refusal().empty()) throw Error(guest.name() + ": " + guest.refusal());
  }

  collector_.start(request_for("host", options_.sources));
  loop_.run_until([&] { return host_started_.has_value(); });
  if (!host_started_->error.empty()) throw Error(host_started_->error);
  for (const std::string& warning : host_started_->warnings) context_.warn(warning);

  running_ = true;
  sink_.flush();
  begin_round();
  next_round_ = loop_.every(10ms, [this] { tick(); });
}

void Session::tick() {
  if (round_deadline_) return;
  const Nanos since = absolute_now() - round_began_;
  if (since >= kRoundPeriod - 5ms || engine_.filling()) {
    begin_round();
  } else if (since >= kRoundPeriod / 2 && !std::exchange(sampled_between_, true)) {
    // A bound grows with the distance to the nearest samples, and this halves it.
    for (Guest& guest : guests_) guest.sample_clock();
  }
}

void Session::begin_round() {
  ++round_;
  sampled_between_ = false;
  round_began_ = absolute_now();
  round_deadline_ = loop_.after(kRoundPatience, [this] { end_round(); });
  host_flushing_ = true;
  for (Guest& guest : guests_) guest.flush(round_);
  collector_.flush(round_);
}

void Session::end_round_if_done() {
  const auto busy = [](const Guest& guest) { return guest.in_round(); };
  if (round_deadline_ && !host_flushing_ && std::none_of(guests_.begin(), guests_.end(), busy)) end_round();
}

void Session::end_round() {
  round_deadline_.reset();
  engine_.advance(host_time());
  if (absolute_now() - sink_flushed_ >= kSinkFlushPeriod) {
    sink_flushed_ = absolute_now();
    sink_.flush();
  }
}

void Session::stop() {
  next_round_.reset();
  round_deadline_.reset();
  for (Guest& guest : guests_) guest.stop();
  collector_.stop();
  const auto delivering = [](const Guest& guest) { return guest.attached() && !guest.is_paused(); };
  const auto done = [&] { return host_stopped_ && std::none_of(guests_.begin(), guests_.end(), delivering); };
  // As long as records keep coming.
  for (size_t held = SIZE_MAX;
       engine_.held_bytes() != held && engine_.held_bytes() < 2 * options_.merge.memory_budget;) {
    held = engine_.held_bytes();
    if (loop_.run_until(done, kStopPatience)) break;
  }
  loop_.run_until([&] { return host_stopped_; });
  for (Guest& guest : guests_)
    guest.detach(Ending::kVanished, guest.is_paused() ? "paused at the end" : "no answer at the end");
  engine_.finish(host_time());
}

}  // namespace hvtrace
