#include "sources/programs/program_source.hpp"

#include <algorithm>

#include "base/machine_clock.hpp"
#include "base/unix_socket.hpp"

namespace hvtrace {
namespace {

// The merger takes 1,024 sources of a machine at a time, the kernel's and its devices among them.
constexpr size_t kMaxConnections = 1000;
// These two keep other users from shutting out the collector's own, or each other.
constexpr size_t kReservedConnections = 100;
constexpr ptrdiff_t kMaxConnectionsOfUser = 512;
constexpr int kAcceptsPerTurn = 64;
constexpr Nanos kAcceptPause = 1s;
constexpr Nanos kRefusalWarningPeriod = 60s;

}  // namespace

ProgramSource::ProgramSource(SourceContext& context, const std::string& socket_path)
    : context_(context), socket_(socket_path) {
  listen();
}

void ProgramSource::listen() {
  accepting_ = context_.loop.on_readable(socket_.fd(), [this] { accept(); });
}

std::string ProgramSource::reason_to_refuse(Uid user) const {
  const bool own = user == Uid{::geteuid()};
  if (connections_.size() >= kMaxConnections - (own ? 0 : kReservedConnections))
    return std::to_string(connections_.size()) + " programs are connected";
  const auto is_theirs = [user](const LocalSource& source) { return source.user() == user; };
  if (!own && std::count_if(connections_.begin(), connections_.end(), is_theirs) >= kMaxConnectionsOfUser)
    return "user " + std::to_string(raw(user)) + " has " + std::to_string(kMaxConnectionsOfUser) +
           " programs connected";
  return {};
}

// A program that is refused tries again every second.
void ProgramSource::refuse(const std::string& reason) {
  if (!recording_ || absolute_now() < next_refusal_warning_) return;
  next_refusal_warning_ = absolute_now() + kRefusalWarningPeriod;
  context_.report(wire::Warning{"further programs are not recorded: " + reason});
}

void ProgramSource::accept() {
  connections_.remove_if([](const LocalSource& source) { return source.closed(); });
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
      connections_.emplace_back(context_, shared_, std::move(connection),
                                config_.for_program(Pid{peer.pid}, Uid{peer.uid}));
    }
  }
}

void ProgramSource::switch_to(ProgramConfig config) {
  for (LocalSource& source : connections_) {
    // A source that has just registered must be heard before it is no longer wanted.
    if (!source.registered()) source.flush(continuous_now());
    const local::Configure old = config_.for_program(source.pid(), source.user());
    const local::Configure wanted = config.for_program(source.pid(), source.user());
    if (wanted.recording != old.recording || wanted.patterns != old.patterns) source.configure(wanted);
  }
  config_ = std::move(config);
}

void ProgramSource::check(const wire::Start& request) const { static_cast<void>(ProgramConfig(request)); }

void ProgramSource::configure(const wire::Start& request) {
  switch_to(ProgramConfig(request));
  recording_ = true;
}

Nanos ProgramSource::poll() {
  Nanos next = kNever;
  for (LocalSource& source : connections_) next = std::min(next, source.poll());
  return next;
}

void ProgramSource::flush(Nanos now) {
  flush_began_ = now;
  connections_.remove_if([](const LocalSource& source) { return source.closed(); });
  for (LocalSource& source : connections_) source.flush(now);
}

void ProgramSource::list() {
  for (LocalSource& source : connections_) source.describe();
}

void ProgramSource::stop() {
  switch_to({});
  recording_ = false;
}

void ProgramSource::finish() {
  stop();
  for (LocalSource& source : connections_) source.leave(Ending::kStopped);
}

bool ProgramSource::owes(Call call) const {
  return std::any_of(connections_.begin(), connections_.end(), [&](const LocalSource& source) {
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
