// Many sockets behind one descriptor. Watched singly, each would cost the event loop a second descriptor, and
// a callback for each of its messages.
#pragma once

#include <cstdint>
#include <vector>

#include "base/handles.hpp"

namespace hvtrace {

enum class ConnectionId : uint64_t {};

class SocketSet {
 public:
  // Throws Error.
  SocketSet();

  // Readable while any of the sockets is.
  int fd() const { return epoll_.get(); }
  // False if the kernel has no room.
  bool add(const Fd& socket, ConnectionId id) const;
  // Before the socket is closed: a child that is being started may hold a copy, which would keep it in the
  // set.
  void remove(const Fd& socket) const;
  // Some of those that are readable now. Further calls take the others in turn.
  std::vector<ConnectionId> readable() const;

 private:
  Fd epoll_;
};

}  // namespace hvtrace
