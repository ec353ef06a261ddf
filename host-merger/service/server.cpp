#include "service/server.hpp"

#include <sys/stat.h>

#include <algorithm>

namespace hvtrace::service {
namespace {

// Looking up a group may take a directory server, so look-ups must not pile up.
constexpr size_t kMaxNewcomers = 256;
constexpr ptrdiff_t kMaxNewcomersOfAUser = 32;
constexpr Nanos kListenPause = 100ms;

}  // namespace

Server::Listener::Listener(const std::string& folder) : path(control_path(folder)) {
  const bool for_all = ::geteuid() == 0;
  if (::mkdir(folder.c_str(), 0700) == 0 && for_all) ::chmod(folder.c_str(), 0755);
  socket.reset(listen_unix_anew(path, SOCK_SEQPACKET));
  if (!socket && errno == EADDRINUSE)
    throw Error("a service already listens in '" + folder + "'; `hvtrace status` shows it");
  if (!socket)
    throw_errno("cannot listen at '" + path + "'", "set HVTRACE_SERVICE to a short, writable folder");
  ::chmod(path.c_str(), for_all ? 0666 : 0600);
}

Server::Listener::~Listener() { ::unlink(path.c_str()); }

Server::Server(EventLoop& loop, const std::string& folder, const std::string& group, bool precise_sync)
    : loop_(loop),
      group_(group),
      listener_(folder),
      recorder_(loop, {.precise_sync = precise_sync, .source_socket = source_socket_path(folder)}),
      dispatcher_(loop, backend_, group) {
  ::chmod(recorder_.socket_path().c_str(), ::geteuid() == 0 ? 0666 : 0600);
}

Task<> Server::start_metrics(const MetricsConfig& config) {
  return metrics_.emplace(loop_, recorder_, config, [this] { return dispatcher_.whole_status(); }).start();
}

void Server::listen() {
  try {
    accepting_ = loop_.on_readable(listener_.socket.get(), [this] { accept(); });
  } catch (const Error&) {
    accepting_ = loop_.after(kListenPause, [this] { listen(); });
  }
}

void Server::accept() {
  PeerSocket connection = listener_.socket.accept();
  if (!connection) {
    // With no descriptor to spare the socket stays readable, and waiting for that would spin.
    if (errno != EAGAIN) accepting_ = loop_.after(kListenPause, [this] { listen(); });
    return;
  }
  const Peer peer = identify(connection.fd());
  if (peer.privileged()) return dispatcher_.add(std::move(connection), peer);
  newcomers_.remove_if([](const Newcomer& newcomer) { return !newcomer.admission.running(); });
  const auto is_alike = [&](const Newcomer& newcomer) { return newcomer.user == peer.user; };
  if (newcomers_.size() >= kMaxNewcomers ||
      std::ranges::count_if(newcomers_, is_alike) >= kMaxNewcomersOfAUser)
    return refuse_as_too_many(connection);
  newcomers_.push_back({peer.user, loop_.spawn(admit(std::move(connection), peer))});
}

Task<> Server::admit(PeerSocket connection, Peer peer) {
  Task<bool> lookup = group_lookups_.run(
      [groups = groups_of(connection.fd()), name = group_] { return has_group(groups, name); });
  const bool is_member = co_await lookup;
  if (is_member) peer.rank = Rank::kMember;
  dispatcher_.add(std::move(connection), peer);
}

// It answers until the last, so that no client takes its ending for a hang.
Task<> Server::run(std::function<bool()> interrupted) {
  listen();
  sweeping_ = loop_.every(Dispatcher::kSweepPeriod, [this] { dispatcher_.sweep(); });
  co_await loop_.until(interrupted);
  metrics_.reset();
  co_await dispatcher_.stop_working();
  co_await recorder_.shut_down();
  co_await dispatcher_.await_readers();
}

}  // namespace hvtrace::service
