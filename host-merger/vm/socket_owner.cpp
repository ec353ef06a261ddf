#include "vm/socket_owner.hpp"

#include <sys/un.h>

#include <cstring>
#include <set>

#include "base/files.hpp"
#include "base/text.hpp"
#include "base/unix_socket.hpp"
#include "vm/hypervisor_process.hpp"

namespace hvtrace {
namespace {

// Each is written as in /proc/PID/fd.
using Sockets = std::set<std::string>;

// The listener and the connections that it has accepted. A line has the inode in its seventh column, and then
// the path, which may hold blanks.
Sockets sockets_bound_to(const std::string& path) {
  Sockets sockets;
  const std::string table = read_file("/proc/net/unix").value_or("");
  const std::string ending = " " + path;
  for (const std::string_view line : split(table, "\n")) {
    if (!line.ends_with(ending)) continue;
    const auto columns = split(line.substr(0, line.size() - ending.size()), " ");
    if (columns.size() == 7) sockets.insert("socket:[" + std::string(columns.back()) + "]");
  }
  return sockets;
}

Sockets held_by(Pid process, const Sockets& among) {
  Sockets held;
  for (const auto& [number, target] : descriptors_of(process)) {
    if (among.contains(target)) held.insert(target);
  }
  return held;
}

}  // namespace

SocketPeer SocketPeer::of(const Fd& stream) {
  sockaddr_un address{};
  socklen_t size = sizeof address;
  ::getpeername(stream.get(), reinterpret_cast<sockaddr*>(&address), &size);
  return {Pid{peer_of(stream).pid}, {address.sun_path, ::strnlen(address.sun_path, sizeof address.sun_path)}};
}

Pid find_socket_owner(const SocketPeer& peer) {
  if (peer.path.empty() || !find_vcpu_threads(peer.creator).empty()) return peer.creator;
  const bool closed_to_us = start_time_of(peer.creator) && descriptors_of(peer.creator).empty();
  if (closed_to_us) return peer.creator;
  // A path can stand for several sockets, in other folders or containers. One that the creator still holds is
  // the right one.
  Sockets sockets = sockets_bound_to(peer.path);
  if (Sockets kept = held_by(peer.creator, sockets); !kept.empty()) sockets = std::move(kept);
  if (sockets.empty()) return peer.creator;
  std::vector<Pid> others;
  for (const Pid process : list_processes()) {
    if (process != peer.creator && !held_by(process, sockets).empty()) others.push_back(process);
  }
  return others.size() == 1 ? others.front() : peer.creator;
}

}  // namespace hvtrace
