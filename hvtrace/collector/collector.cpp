#include "collector/collector.hpp"

#include <sys/utsname.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/unix_socket.hpp"
#include "sources/kernel/early_events.hpp"
#include "sources/kernel/kernel_source.hpp"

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
// The merger takes 1,024 sources of a machine at a time, the kernel's and its devices among them.
constexpr size_t kMaxConnections = 1000;
// These two keep other users from shutting out the collector's own, or each other.
constexpr size_t kReservedConnections = 100;
constexpr ptrdiff_t kMaxConnectionsOfUser = 512;
constexpr int kAcceptsPerTurn = 64;
constexpr Nanos kAcceptPause = 1s;
constexpr Nanos kRefusalWarningPeriod = 60s;

size_t buffer_bytes_of(const wire::Start& request) {
  return std::bit_ceil(std::clamp<size_t>(request.buffer_bytes, kMinRingBytes, kMaxRingBytes));
}

// Programs get them in one packet.
void check_size(const std::vector<std::string>& patterns) {
  size_t bytes = 0;
  for (const std::string& pattern : patterns) bytes += pattern.size() + 4;
  if (bytes > kMaxPacketBytes / 2) throw Error("the patterns are longer than 64 KiB in all; use globs");
}

}  // namespace

SystemInfo this_system() {
  utsname names{};
  ::uname(&names);
  return {names.release, names.machine, static_cast<uint32_t>(::sysconf(_SC_NPROCESSORS_CONF))};
}

Collector::Collector(EventLoop& loop, Reporter report, const std::string& socket_path)
    : context_{loop, std::move(report), [this] { on_change(); }}, socket_(socket_path) {
  listen();
}

Collector::~Collector() = default;

void Collector::listen() {
  accepting_ = context_.loop.on_readable(socket_.fd(), [this] { accept(); });
}

std::string Collector::reason_to_refuse(Uid user) const {
  const bool own = user == Uid{::geteuid()};
  if (sources_.size() >= kMaxConnections - (own ? 0 : kReservedConnections))
    return std::to_string(sources_.size()) + " programs are connected";
  const auto is_theirs = [user](const LocalSource& source) { return source.user() == user; };
  if (!own && std::count_if(sources_.begin(), sources_.end(), is_theirs) >= kMaxConnectionsOfUser)
    return "user " + std::to_string(raw(user)) + " has " + std::to_string(kMaxConnectionsOfUser) +
           " programs connected";
  return {};
}

// A program that is refused tries again every second.
void Collector::refuse(const std::string& reason) {
  if (!recording() || absolute_now() < next_refusal_warning_) return;
  next_refusal_warning_ = absolute_now() + kRefusalWarningPeriod;
  context_.report(wire::Warning{"further programs are not recorded: " + reason});
}

void Collector::accept() {
  sources_.remove_if([](const LocalSource& source) { return source.closed(); });
  for (int turn = 0; turn < kAcceptsPerTurn; ++turn) {
    Fd connection = socket_.accept();
    if (!connection && (errno == EMFILE || errno == ENFILE)) {
      // The socket stays readable, so waiting for that would spin.
      accepting_ = context_.loop.after(kAcceptPause, [this] { listen(); });
      return refuse("there are too many open files; raise `ulimit -n`");
    }
    if (!connection) return;
    const ucred peer = peer_of(connection);
    if (const std::string reason = reason_to_refuse(Uid{peer.uid}); !reason.empty()) {
      refuse(reason);
    } else {
      sources_.emplace_back(context_, std::move(connection), configuration_for(Pid{peer.pid}, Uid{peer.uid}));
    }
  }
}

bool Collector::wants(Pid pid, Uid user) const {
  if (!wants_programs_) return false;
  const auto& users = request_->users;
  const auto& processes = request_->processes;
  const auto is_it = [pid](const wire::MachineProcess& process) { return process.pid == pid; };
  return (users.empty() || std::find(users.begin(), users.end(), user) != users.end()) &&
         (processes.empty() || std::any_of(processes.begin(), processes.end(), is_it));
}

local::Configure Collector::configuration_for(Pid pid, Uid user) const {
  if (!wants(pid, user)) return {};
  return {true, request_->patterns, buffer_bytes_of(*request_)};
}

void Collector::configure(std::optional<wire::Start> request) {
  std::vector<local::Configure> before;
  for (LocalSource& source : sources_) {
    // A source that has just registered must be heard before it is no longer wanted.
    if (!source.registered()) source.flush(continuous_now());
    before.push_back(configuration_for(source.pid(), source.user()));
  }
  request_ = std::move(request);
  wants_programs_ = request_ && !EventFilter(request_->patterns).passes_nothing();
  auto old = before.begin();
  for (LocalSource& source : sources_) {
    const local::Configure wanted = configuration_for(source.pid(), source.user());
    if (wanted.recording != old->recording || wanted.patterns != old->patterns) source.configure(wanted);
    ++old;
  }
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
  // A source may have registered.
  if (!polling_ && wants_programs_) poll();
  for (Wait* wait : {&flush_wait_, &control_wait_, &list_wait_}) settle(*wait, false);
}

void Collector::start(const wire::Start& request) {
  // An earlier start is answered first, and an earlier stop is done.
  settle(control_wait_, true);
  wire::Start wanted = request;
  wanted.serial = 0;
  if (wanted != request_) {
    std::vector<std::string> warnings;
    try {
      const auto next_id = [this] { return LocalSourceId{context_.next_source++}; };
      check_size(wanted.patterns);
      KernelSource::follow(kernel_, wanted, buffer_bytes_of(wanted), next_id, context_.report, warnings);
      limit_kvm_events(kvm_threads_);
      if (kernel_) kernel_->begin();
    } catch (const Error& error) {
      context_.report(wire::Started{error.what(), {}, request.serial});
      return;
    }
    warnings_ = std::move(warnings);
    configure(std::move(wanted));
    poll();
  }
  await(
      control_wait_, kConfirmPatience,
      [this](const LocalSource& source) {
        return !source.closed() && !source.registered() && wants(source.pid(), source.user());
      },
      [this, answer = wire::Started{{}, warnings_, request.serial}] { context_.report(answer); });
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
  polling_.reset();
  if (!kernel_ && !applications) return;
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
  if (!polling_) poll();
  if (kernel_) kernel_->flush(now);
  await(
      flush_wait_, kFlushPatience, [now](const LocalSource& source) { return source.owes_flush(now); },
      [this, round, now] {
        context_.report(wire::Flushed{round, now, now});
      });
}

void Collector::stop() {
  settle(control_wait_, true);
  configure(std::nullopt);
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
  configure(std::nullopt);
  for (LocalSource& source : sources_) source.leave(Ending::kStopped);
  polling_.reset();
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
