#include "collector/collector.hpp"

#include <sys/utsname.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "kernel/early_events.hpp"
#include "kernel/kernel_source.hpp"

namespace hvtrace {
namespace {

// A source that takes longer reports its watermark on its own, and the round goes on without it.
constexpr Nanos kFlushPatience = 30ms;
constexpr Nanos kConfirmPatience = 1s;
// A source's last flush may have to wait for its device.
constexpr Nanos kGoodbyePatience = 2s;
// Buffers are looked at between flushes, and more often while one is filling.
constexpr Nanos kQuietPoll = 20ms;
constexpr Nanos kApplicationPoll = 5ms;
constexpr Nanos kBusyPoll = 500us;
constexpr size_t kMaxConnections = 1024;

}  // namespace

SystemInfo this_system() {
  utsname names{};
  ::uname(&names);
  return {names.release, names.machine, static_cast<uint32_t>(::sysconf(_SC_NPROCESSORS_CONF))};
}

Collector::Collector(EventLoop& loop, Reporter report, const std::string& socket_path)
    : context_{loop, std::move(report), [this] { on_change(); }},
      socket_(socket_path),
      accepting_(loop.on_readable(socket_.fd(), [this] { accept(); })) {}

Collector::~Collector() = default;

void Collector::accept() {
  sources_.remove_if([](const LocalSource& source) { return source.closed(); });
  while (Fd connection = socket_.accept()) {
    if (sources_.size() < kMaxConnections)
      sources_.emplace_back(context_, std::move(connection), configuration_);
  }
}

void Collector::configure(local::Configure configuration) {
  configuration_ = std::move(configuration);
  for (LocalSource& source : sources_) source.configure(configuration_);
}

void Collector::await(Wait& wait, Nanos patience, std::function<bool(const LocalSource&)> waiting,
                      std::function<void()> then) {
  settle(wait, true);
  wait = {std::move(waiting), std::move(then), nullptr};
  settle(wait, false);
  if (wait.then) wait.timer = context_.loop.after(patience, [this, &wait] { settle(wait, true); });
}

void Collector::settle(Wait& wait, bool expired) {
  if (!wait.then || (!expired && std::any_of(sources_.begin(), sources_.end(), wait.waiting))) return;
  std::exchange(wait, {}).then();
}

void Collector::on_change() {
  for (Wait* wait : {&flush_wait_, &control_wait_, &list_wait_}) settle(*wait, false);
}

void Collector::start(const wire::Start& request) {
  wire::Started answer{.serial = request.serial};
  const size_t buffer_bytes =
      std::bit_ceil(std::clamp<size_t>(request.buffer_bytes, kMinRingBytes, kMaxRingBytes));
  try {
    if (kernel_) {
      kernel_->change(request, answer.warnings);
    } else if (request.kernel || !request.devices.empty()) {
      const auto next_id = [this] { return LocalSourceId{context_.next_source++}; };
      kernel_ = KernelSource::prepare(request, buffer_bytes, next_id, context_.report, answer.warnings);
      limit_kvm_events(kvm_threads_);
      if (kernel_) kernel_->begin();
    }
  } catch (const Error& error) {
    context_.report(wire::Started{error.what(), {}, request.serial});
    return;
  }
  configure({true, request.patterns, buffer_bytes});
  poll();
  await(
      control_wait_, kConfirmPatience,
      [](const LocalSource& source) { return !source.closed() && !source.registered(); },
      [this, answer] { context_.report(answer); });
}

void Collector::take_early_events() {
  report_early_events(LocalSourceId{context_.next_source++}, context_.report);
}

void Collector::limit_kvm_events(const std::optional<std::vector<Tid>>& threads) {
  kvm_threads_ = threads;
  if (kernel_) kernel_->limit_kvm_events(threads);
}

void Collector::drain_kernel() {
  if (kernel_) kernel_->drain();
}

void Collector::poll() {
  bool filling = false;
  bool applications = false;
  if (!held_ && kernel_) filling = kernel_->poll();
  for (LocalSource& source : sources_) {
    filling |= !held_ && source.poll();
    applications |= source.registered();
  }
  polling_ = context_.loop.after(filling        ? kBusyPoll
                                 : applications ? kApplicationPoll
                                                : kQuietPoll,
                                 [this] { poll(); });
}

void Collector::flush(uint64_t round) {
  const Nanos now = continuous_now();
  if (held_ || !recording()) {
    context_.report(wire::Flushed{round, 0ns, now});
    return;
  }
  sources_.remove_if([](const LocalSource& source) { return source.closed(); });
  for (LocalSource& source : sources_) source.flush(now);
  if (kernel_) kernel_->flush(now);
  await(
      flush_wait_, kFlushPatience, [now](const LocalSource& source) { return source.owes_flush(now); },
      [this, round, now] {
        context_.report(wire::Flushed{round, now, now});
      });
}

void Collector::stop() {
  settle(control_wait_, true);
  // A source that has just registered must be heard before it is no longer wanted.
  for (LocalSource& source : sources_) {
    if (!source.registered()) source.flush(continuous_now());
  }
  configure({});
  if (kernel_) kernel_->pause();
  await(
      control_wait_, kGoodbyePatience, [](const LocalSource& source) { return source.registered(); },
      [this] {
        settle(flush_wait_, true);
        abort();
        context_.report(wire::Stopped{});
      });
}

void Collector::abort() {
  flush_wait_ = {};
  control_wait_ = {};
  list_wait_ = {};
  polling_.reset();
  if (recording()) configure({});
  for (LocalSource& source : sources_) source.leave(Ending::kStopped);
  if (kernel_) std::exchange(kernel_, nullptr)->finish();
}

void Collector::list() {
  context_.report(KernelSource::list());
  for (LocalSource& source : sources_) source.describe();
  await(
      list_wait_, kConfirmPatience, [](const LocalSource& source) { return source.owes_description(); },
      [this] { context_.report(wire::Listed{}); });
}

}  // namespace hvtrace
