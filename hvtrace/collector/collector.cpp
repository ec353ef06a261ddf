#include "collector/collector.hpp"

#include <sys/utsname.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "sources/facts/disks.hpp"
#include "sources/kernel/kernel_source.hpp"
#include "sources/profile/profile_source.hpp"
#include "sources/programs/program_source.hpp"

namespace hvtrace {
namespace {

// A source that takes longer reports its watermark on its own, and the round goes on without it.
constexpr Nanos kFlushPatience = 30ms;
constexpr Nanos kConfirmPatience = 1s;
// A source's last flush may have to wait for its device.
constexpr Nanos kGoodbyePatience = 2s;
// While the collector is held, it looks this often for the end of that.
constexpr Nanos kHeldPoll = 20ms;

}  // namespace

SystemInfo this_system() {
  utsname names{};
  ::uname(&names);
  // A kernel that was given no name has this one.
  const std::string hostname = names.nodename == std::string_view("(none)") ? "" : names.nodename;
  return {names.release, names.machine, static_cast<uint32_t>(::sysconf(_SC_NPROCESSORS_CONF)), list_disks(),
          hostname};
}

Collector::Collector(EventLoop& loop, Reporter report, const std::string& socket_path)
    : context_{loop, std::move(report), [this] { settle_all(); }, [this] { poll(); }} {
  auto programs = std::make_unique<ProgramSource>(context_, socket_path);
  programs_ = programs.get();
  socket_path_ = programs->socket_path();
  sources_.push_back(std::make_unique<KernelSource>(context_));
  sources_.push_back(std::make_unique<ProfileSource>(context_));
  sources_.push_back(std::move(programs));
  // The last is flushed first, so its readings are closest to the time of the flush.
  auto facts = std::make_unique<FactSource>(context_);
  facts_ = facts.get();
  sources_.push_back(std::move(facts));
}

Collector::~Collector() = default;

void Collector::await(Wait& wait, Source::Call call, Nanos patience, std::function<void()> then) {
  end_now(wait);
  wait = {call, std::move(then), nullptr};
  settle(wait);
  if (!wait.then || wait.timer) return;
  wait.timer = context_.loop.after(patience, [this, &wait] {
    wait.expired = true;
    settle(wait);
  });
}

void Collector::settle(Wait& wait) {
  const auto holds_up = [&](const std::unique_ptr<Source>& source) {
    return (&wait == &control_wait_ && source->busy()) || (!wait.expired && source->owes(wait.call));
  };
  if (wait.then && std::none_of(sources_.begin(), sources_.end(), holds_up)) std::exchange(wait, {}).then();
}

// A stop has two waits, of which the first begins the second.
void Collector::end_now(Wait& wait) {
  while (wait.then) {
    for (const auto& source : sources_) {
      if (&wait == &control_wait_) source->complete();
    }
    std::exchange(wait, {}).then();
  }
}

void Collector::settle_all() {
  for (Wait* wait : {&flush_wait_, &control_wait_, &list_wait_}) settle(*wait);
}

void Collector::start(const wire::Start& request) {
  // An earlier start is answered first, and an earlier stop is done.
  end_now(control_wait_);
  wire::Start wanted = request;
  wanted.serial = 0;
  if (wanted != request_) {
    Source::Warnings earlier = std::exchange(context_.warnings, {});
    try {
      for (const auto& source : sources_) source->check(wanted);
      for (const auto& source : sources_) source->configure(wanted);
    } catch (const Error& error) {
      context_.warnings = std::move(earlier);
      context_.report(wire::Started{error.what(), {}, request.serial});
      return;
    }
    request_ = std::move(wanted);
    poll();
  }
  programs_->repeat_refusals();
  await(control_wait_, Source::Call::kConfigure, kConfirmPatience, [this, serial = request.serial] {
    context_.report(wire::Started{{}, context_.warnings, serial});
  });
}

void Collector::take_early_events() {
  for (const auto& source : sources_) source->take_early_records();
  settle_all();
}

void Collector::limit_kvm_events(const std::optional<std::vector<Tid>>& threads) {
  if (std::exchange(context_.vcpu_threads, threads) == threads) return;
  for (const auto& source : sources_) source->follow_context();
}

void Collector::set_own_processes(std::vector<Pid> processes) {
  if (processes == context_.own_processes) return;
  context_.own_processes = std::move(processes);
  for (const auto& source : sources_) source->follow_context();
}

void Collector::limit_programs(size_t most) { programs_->limit_programs(most); }

void Collector::drain_kernel() {
  for (const auto& source : sources_) source->catch_up();
}

void Collector::poll() {
  Nanos next = context_.held ? kHeldPoll : kNever;
  for (const auto& source : sources_) {
    if (!context_.held) next = std::min(next, source->poll());
  }
  polling_ = next == kNever ? nullptr : context_.loop.after(next, [this] { poll(); });
}

void Collector::flush(uint64_t round) {
  const Nanos now = continuous_now();
  if (context_.held || !recording()) {
    context_.report(wire::Flushed{round, 0ns, now});
    return;
  }
  // Programs are asked first, so that they work on their answers while the kernel is read.
  for (auto source = sources_.rbegin(); source != sources_.rend(); ++source) (*source)->flush(now);
  // A flush may have found a new source, or have left records behind.
  if (!polling_) poll();
  await(flush_wait_, Source::Call::kFlush, kFlushPatience, [this, round, now] {
    context_.report(wire::Flushed{round, now, now});
  });
}

void Collector::stop() {
  end_now(control_wait_);
  request_.reset();
  for (auto source = sources_.rbegin(); source != sources_.rend(); ++source) (*source)->stop();
  await(control_wait_, Source::Call::kStop, kGoodbyePatience, [this] {
    end_now(flush_wait_);
    abort();
    await(control_wait_, Source::Call::kStop, kGoodbyePatience, [this] { context_.report(wire::Stopped{}); });
  });
}

void Collector::abort() {
  flush_wait_ = {};
  control_wait_ = {};
  list_wait_ = {};
  request_.reset();
  polling_.reset();
  for (auto source = sources_.rbegin(); source != sources_.rend(); ++source) (*source)->finish();
}

void Collector::list() {
  for (const auto& source : sources_) source->list();
  await(list_wait_, Source::Call::kList, kConfirmPatience, [this] { context_.report(wire::Listed{}); });
}

}  // namespace hvtrace
