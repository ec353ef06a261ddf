// Which process serves a Unix socket.
#pragma once

#include <string>

#include "base/handles.hpp"
#include "base/units.hpp"

namespace hvtrace {

// The other end of a connected socket, as the kernel names it.
struct SocketPeer {
  static SocketPeer of(const Fd& stream);

  Pid creator = kNoPid;  // It began to listen, and may since have passed the socket on, as libvirt does.
  std::string path;      // As the creator gave it.
};

// The process that was handed the socket, or the creator if there is no single such process that we may see.
// It may read every process's descriptors, so it is for a worker.
Pid find_socket_owner(const SocketPeer& peer);

}  // namespace hvtrace
