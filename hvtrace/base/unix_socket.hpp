// Unix sockets. All are non-blocking and close on exec.
#pragma once

#include <sys/socket.h>

#include <string>
#include <string_view>

#include "base/handles.hpp"

namespace hvtrace {

// Both give an empty Fd on failure, with errno set. `type` is SOCK_STREAM or SOCK_SEQPACKET.
Fd connect_unix(const std::string& path, int type);
Fd listen_unix(const std::string& path, int type);
// First removes a socket there that nothing listens on.
Fd listen_unix_anew(const std::string& path, int type);

// The process at the other end, as the kernel vouches for it. Its pid is 0 if that cannot be seen.
ucred peer_of(const Fd& socket);

inline constexpr size_t kMaxPacketBytes = size_t{128} << 10;

struct Packet {
  enum class Status { kReceived, kNone, kClosed };
  Status status = Status::kNone;
  std::string bytes;
  Fd passed;
};

// One SOCK_SEQPACKET message, and a descriptor with it unless that is -1. Never blocks.
bool send_packet(const Fd& socket, std::string_view bytes, int passed = -1);
Packet receive_packet(const Fd& socket);

}  // namespace hvtrace
