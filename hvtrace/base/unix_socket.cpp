#include "base/unix_socket.hpp"

#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstring>

namespace hvtrace {
namespace {

using Attach = int (*)(int, const sockaddr*, socklen_t);

Fd open_at(const std::string& path, int type, Attach attach) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  if (path.size() >= sizeof address.sun_path) {
    errno = ENAMETOOLONG;
    return {};
  }
  path.copy(address.sun_path, path.size());
  Fd socket{::socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
  if (!socket || attach(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) return {};
  return socket;
}

// A message header with room for one descriptor.
struct Envelope {
  Envelope(char* bytes, size_t size) : body{bytes, size} {
    header.msg_iov = &body;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }
  iovec body;
  msghdr header{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
};

}  // namespace

Fd connect_unix(const std::string& path, int type) { return open_at(path, type, ::connect); }

Fd listen_unix(const std::string& path, int type) {
  Fd socket = open_at(path, type, ::bind);
  if (socket && ::listen(socket.get(), SOMAXCONN) != 0) return {};
  return socket;
}

Fd listen_unix_anew(const std::string& path, int type) {
  struct stat info {};
  if (::lstat(path.c_str(), &info) == 0 && S_ISSOCK(info.st_mode) && !connect_unix(path, type) &&
      errno == ECONNREFUSED) {
    ::unlink(path.c_str());
  }
  return listen_unix(path, type);
}

ucred peer_of(const Fd& socket) {
  ucred peer{0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t size = sizeof peer;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

bool send_packet(const Fd& socket, std::string_view bytes, int passed) {
  Envelope envelope(const_cast<char*>(bytes.data()), bytes.size());
  if (passed < 0) {
    envelope.header.msg_controllen = 0;
  } else {
    cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof passed);
    std::memcpy(CMSG_DATA(rights), &passed, sizeof passed);
  }
  return ::sendmsg(socket.get(), &envelope.header, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0;
}

Packet receive_packet(const Fd& socket) {
  Packet packet;
  ssize_t size = 0;
  // A peer that closed with our messages unread gives one ECONNRESET, ahead of its own last messages.
  do {
    size = ::recv(socket.get(), nullptr, 0, MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT);
  } while (size < 0 && (errno == ECONNRESET || errno == EINTR));
  if (size < 0 && errno == EAGAIN) return packet;
  packet.status = Packet::Status::kClosed;
  if (size <= 0 || static_cast<size_t>(size) > kMaxPacketBytes) return packet;

  packet.bytes.resize(static_cast<size_t>(size));
  Envelope envelope(packet.bytes.data(), packet.bytes.size());
  while (::recvmsg(socket.get(), &envelope.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0) {
    if (errno != ECONNRESET && errno != EINTR) return packet;
  }
  const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    int passed = -1;
    std::memcpy(&passed, CMSG_DATA(rights), sizeof passed);
    packet.passed.reset(passed);
  }
  packet.status = Packet::Status::kReceived;
  return packet;
}

}  // namespace hvtrace
