#include "sources/programs/program_source.hpp"

#include <algorithm>

#include "base/descriptor_limit.hpp"
#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/unix_socket.hpp"

namespace hvtrace {
namespace {

constexpr size_t kMaxConnections = 16'384;
// A connection holds its socket and, while it is recorded, its arena.
constexpr size_t kDescriptorsOfConnection = 2;
// A quarter of the descriptors, within these bounds, is kept for outputs, guests, clients and the kernel.
constexpr size_t kLeastReserve = 16;
constexpr size_t kMostReserve = 4096;
constexpr int kAcceptsPerTurn = 64;
constexpr Nanos kAcceptPause = 1s;
constexpr Nanos kQueueCheckPeriod = 250ms;

size_t descriptors_for_programs() {
  const size_t limit = std::min<size_t>(descriptor_limit(), INT32_MAX);
  return limit - std::min(limit, std::clamp(limit / 4, kLeastReserve, kMostReserve));
}

}  // namespace

ProgramSource::ProgramSource(SourceContext& context, const std::string& socket_path)
    : context_(context),
      shared_{.refusals = {context, config_},
              .most_registered = kMaxConnections,
              .first_reserved_fd = static_cast<int>(descriptors_for_programs())},
      socket_(socket_path),
      most_connections_(std::min(kMaxConnections, descriptors_for_programs() / kDescriptorsOfConnection)),
      receiving_(context.loop.on_readable(shared_.sockets.fd(), [this] { receive(); })) {
  listen();
}

void ProgramSource::limit_programs(size_t most) { shared_.most_registered = std::min(most, kMaxConnections); }

void ProgramSource::listen() {
  try {
    accepting_ = context_.loop.on_readable(socket_.fd(), [this] { accept(); });
  } catch (const Error&) {
    if (socket_.has_waiting()) shared_.refusals.note(RefusalCause::kNoDescriptors, kNoPid, kNoUid);
    accepting_ = context_.loop.after(kAcceptPause, [this] { listen(); });
  }
}

std::optional<RefusalCause> ProgramSource::cause_to_refuse(const Fd& connection, Pid pid, Uid user) const {
  // Other users cannot shut out the collector's own, or each other: all of them leave a tenth, and each a
  // half.
  const bool own = user == Uid{::geteuid()};
  const bool full = connections_.size() >= most_connections_ - (own ? 0 : most_connections_ / 10);
  const auto theirs = connections_by_user_.find(user);
  const bool has_share =
      !own && theirs != connections_by_user_.end() && theirs->second >= most_connections_ / 2;
  if (connection.get() + 1 >= shared_.first_reserved_fd) return RefusalCause::kNoDescriptors;
  if ((full || has_share) && most_connections_ < kMaxConnections) return RefusalCause::kNoDescriptors;
  if (has_share) return RefusalCause::kTooManyOfUser;
  if (full || (shared_.registered >= shared_.most_registered && config_.wants(pid, user)))
    return RefusalCause::kTooManyPrograms;
  return std::nullopt;
}

// A program that finds the queue full has no way to say so.
void ProgramSource::check_queue() {
  if (!config_.wants_any() || absolute_now() < next_queue_check_) return;
  next_queue_check_ = absolute_now() + kQueueCheckPeriod;
  if (socket_.is_full()) shared_.refusals.note(RefusalCause::kNoAnswer, kNoPid, kNoUid);
}

void ProgramSource::accept() {
  check_queue();
  for (int turn = 0; turn < kAcceptsPerTurn; ++turn) {
    PeerSocket connection = socket_.accept();
    if (!connection && errno != EAGAIN && socket_.has_waiting()) {
      // The socket stays readable, so waiting for that would spin.
      accepting_ = context_.loop.after(kAcceptPause, [this] { listen(); });
      shared_.refusals.note(RefusalCause::kNoDescriptors, kNoPid, kNoUid);
    }
    if (!connection) return;
    const ucred peer = peer_of(connection.fd());
    const Pid pid{peer.pid};
    const Uid user{peer.uid};
    if (const std::optional<RefusalCause> cause = cause_to_refuse(connection.fd(), pid, user)) {
      if (peer.pid != ::getpid()) shared_.refusals.note(*cause, pid, user);
      continue;
    }
    newest_ = ConnectionId{raw(newest_) + 1};
    connections_.try_emplace(newest_, context_, shared_, newest_, std::move(connection),
                             config_.for_program(pid, user));
    ++connections_by_user_[user];
  }
}

void ProgramSource::remove_if_closed(ConnectionId id) {
  const auto found = connections_.find(id);
  if (!found->second.closed()) return;
  const Uid user = found->second.user();
  if (--connections_by_user_[user] == 0) connections_by_user_.erase(user);
  shared_.awake.erase(id);
  connections_.erase(found);
}

void ProgramSource::receive() {
  for (const ConnectionId id : shared_.sockets.readable()) {
    connections_.at(id).receive();
    remove_if_closed(id);
  }
  if (std::exchange(shared_.wants_poll, false)) context_.request_poll();
  context_.on_change();
}

// A program that has just connected or registered must be heard before it is no longer wanted.
void ProgramSource::switch_to(ProgramConfig config) {
  if (config_.wants_any()) {
    if (socket_.has_waiting()) accept();
    for (auto& [id, source] : connections_) {
      if (!source.registered()) source.flush(continuous_now());
    }
    shared_.refusals.hurry();
    shared_.refusals.report();
  }
  shared_.refusals.expire();
  for (auto& [id, source] : connections_) {
    const local::Configure old = config_.for_program(source.pid(), source.user());
    const local::Configure wanted = config.for_program(source.pid(), source.user());
    if (wanted.recording != old.recording || wanted.patterns != old.patterns) source.configure(wanted);
  }
  config_ = std::move(config);
}

void ProgramSource::check(const wire::Start& request) const { static_cast<void>(ProgramConfig(request)); }

void ProgramSource::configure(const wire::Start& request) { switch_to(ProgramConfig(request)); }

Nanos ProgramSource::poll() {
  Nanos next = kNever;
  for (auto id = shared_.awake.begin(); id != shared_.awake.end();) {
    const Nanos wanted = connections_.at(*id).poll();
    next = std::min(next, wanted);
    id = wanted == kNever ? shared_.awake.erase(id) : std::next(id);
  }
  return next;
}

void ProgramSource::flush(Nanos now) {
  flush_began_ = now;
  for (auto next = connections_.begin(); next != connections_.end();) {
    auto& [id, source] = *next++;
    source.flush(now);
    if (source.closed()) remove_if_closed(id);
  }
  shared_.refusals.report();
}

void ProgramSource::list() {
  for (auto& [id, source] : connections_) source.describe();
}

void ProgramSource::stop() { switch_to({}); }

void ProgramSource::finish() {
  stop();
  for (auto next = connections_.begin(); next != connections_.end();) {
    auto& [id, source] = *next++;
    source.leave(Ending::kStopped);
    remove_if_closed(id);
  }
}

bool ProgramSource::owes(Call call) const {
  return std::any_of(connections_.begin(), connections_.end(), [&](const auto& connection) {
    const LocalSource& source = connection.second;
    switch (call) {
      case Call::kConfigure:
        return !source.closed() && !source.registered() && config_.wants(source.pid(), source.user());
      case Call::kFlush:
        return source.owes_flush(flush_began_);
      case Call::kStop:
        return source.registered();
      case Call::kList:
        return source.owes_description();
    }
    return false;
  });
}

}  // namespace hvtrace
