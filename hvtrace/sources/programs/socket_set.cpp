#include "sources/programs/socket_set.hpp"

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <span>

#include "base/error.hpp"
#include "base/units.hpp"

namespace hvtrace {
namespace {

constexpr int kSocketsPerTurn = 64;

}  // namespace

SocketSet::SocketSet() : epoll_(::epoll_create1(EPOLL_CLOEXEC)) {
  if (!epoll_) throw_errno("cannot watch for programs", "raise the limit with `ulimit -n`");
}

bool SocketSet::add(const Fd& socket, ConnectionId id) const {
  epoll_event wanted{.events = EPOLLIN, .data = {.u64 = raw(id)}};
  return ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket.get(), &wanted) == 0;
}

void SocketSet::remove(const Fd& socket) const {
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket.get(), nullptr);
}

std::vector<ConnectionId> SocketSet::readable() const {
  std::array<epoll_event, kSocketsPerTurn> events{};
  const auto count =
      static_cast<size_t>(std::max(0, ::epoll_wait(epoll_.get(), events.data(), kSocketsPerTurn, 0)));
  std::vector<ConnectionId> ids;
  ids.reserve(count);
  for (const epoll_event& event : std::span(events).first(count)) ids.push_back(ConnectionId{event.data.u64});
  return ids;
}

}  // namespace hvtrace
