#include "base/peer_socket.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <vector>

#include "base/closer.hpp"

namespace hvtrace {
namespace {

// The kernel's SCM_MAX_FD.
constexpr size_t kMostDescriptorsInMessage = 253;

// One call of recvmsg, with `room` bytes for what comes beside the data.
class Reception {
 public:
  Reception(const Fd& socket, std::span<char> buffer, size_t room, int flags) {
    iovec body{buffer.data(), buffer.size()};
    msghdr header{};
    header.msg_iov = &body;
    header.msg_iovlen = 1;
    header.msg_control = control_.data();
    // A peer that closed with our messages unread gives one ECONNRESET, ahead of its own last messages.
    do {
      header.msg_controllen = room == 0 ? 0 : CMSG_LEN(room);
      size = ::recvmsg(socket.get(), &header, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    } while (size < 0 && (errno == ECONNRESET || errno == EINTR));
    if (size < 0) return;
    left_some = (header.msg_flags & MSG_CTRUNC) != 0;
    const cmsghdr* const first = CMSG_FIRSTHDR(&header);
    has_credentials = first != nullptr && first->cmsg_type == SCM_CREDENTIALS;
    if (first == nullptr || first->cmsg_level != SOL_SOCKET || first->cmsg_type != SCM_RIGHTS) return;
    for (size_t at = CMSG_LEN(0); at < first->cmsg_len; at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, control_.data() + at, sizeof number);
      descriptors.emplace_back(number);
    }
  }

  ssize_t size = 0;
  bool left_some = false;  // The message has descriptors for which there was no room.
  bool has_credentials = false;
  std::vector<Fd> descriptors;

 private:
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMostDescriptorsInMessage * sizeof(int))> control_;
};

int socket_option(const Fd& socket, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  return ::getsockopt(socket.get(), SOL_SOCKET, name, &value, &size) == 0 ? value : 0;
}

bool turn_on(const Fd& socket, int name) {
  const int on = 1;
  return ::setsockopt(socket.get(), SOL_SOCKET, name, &on, sizeof on) == 0;
}

// Drops packets until one has descriptors (false) or none is left (true). No more can arrive.
bool drop_plain_packets(const Fd& socket) {
  // An empty packet reads like the end, except that it has credentials.
  if (!turn_on(socket, SO_PASSCRED)) return false;
  for (;;) {
    const Reception next(socket, {}, sizeof(ucred), MSG_PEEK);
    if (next.size < 0 || next.left_some) return false;
    if (!next.has_credentials) return true;
    if (::recv(socket.get(), nullptr, 0, MSG_DONTWAIT) < 0 && errno != ECONNRESET) return false;
  }
}

// In a stream, a descriptor always comes with a byte.
bool is_read_out(const Fd& stream) {
  int unread = 0;
  return ::ioctl(stream.get(), FIONREAD, &unread) == 0 && unread == 0;
}

}  // namespace

PassedFd& PassedFd::operator=(PassedFd&& other) noexcept {
  std::swap(fd_, other.fd_);
  std::swap(user_, other.user_);
  return *this;
}

PassedFd::~PassedFd() { close_passed_descriptor(std::move(fd_), user_); }

// Only shared memory has seals, and asking for them reaches no file system.
Fd PassedFd::take_memory() { return fd_ && ::fcntl(fd_.get(), F_GET_SEALS) >= 0 ? std::move(fd_) : Fd{}; }

PeerSocket::PeerSocket(Fd fd) : PeerSocket(std::move(fd), kNoUid) {
  if (unix_type_ != 0) user_ = Uid{peer_of(fd_).uid};
}

PeerSocket::PeerSocket(Fd fd, Uid user) : fd_(std::move(fd)), user_(user) {
  if (fd_ && socket_option(fd_, SO_DOMAIN) == AF_UNIX) unix_type_ = socket_option(fd_, SO_TYPE);
  // Otherwise a read would drop an urgent byte unseen, with its descriptors.
  if (unix_type_ == SOCK_STREAM) turn_on(fd_, SO_OOBINLINE);
}

PeerSocket& PeerSocket::operator=(PeerSocket&& other) noexcept {
  reset();
  fd_ = std::move(other.fd_);
  user_ = other.user_;
  unix_type_ = other.unix_type_;
  return *this;
}

void PeerSocket::reset() {
  if (!fd_ || unix_type_ == 0) return fd_.reset();
  ::shutdown(fd_.get(), SHUT_RDWR);
  if (unix_type_ == SOCK_STREAM ? is_read_out(fd_) : drop_plain_packets(fd_)) return fd_.reset();
  close_connection(std::move(fd_), user_);
}

// A peek gives copies of the descriptors, and the packet keeps its own. It is taken only if we hold a copy of
// every one, so that taking it closes none.
PeerPacket PeerSocket::receive() {
  PeerPacket packet;
  Reception next(fd_, {}, closes_pile_up(user_) ? 0 : sizeof(int), MSG_PEEK | MSG_TRUNC);
  if (next.size < 0 && errno == EAGAIN) return packet;
  packet.status = Packet::Status::kClosed;
  packet.no_room = next.left_some && next.descriptors.empty();
  if (!next.descriptors.empty()) packet.passed = PassedFd(std::move(next.descriptors.front()), user_);
  if (next.size <= 0 || static_cast<size_t>(next.size) > kMaxPacketBytes || next.left_some) return packet;

  packet.bytes.resize(static_cast<size_t>(next.size));
  if (Reception(fd_, packet.bytes, 0, 0).size == next.size) packet.status = Packet::Status::kReceived;
  return packet;
}

// Peeking first would copy every byte twice, so it is done only where descriptors must not be taken.
ssize_t PeerSocket::read(std::span<char> buffer) {
  if (unix_type_ == 0) return ::read(fd_.get(), buffer.data(), buffer.size());
  if (closes_pile_up(user_)) {
    const Reception next(fd_, buffer, 0, MSG_PEEK);
    if (next.left_some) return 0;
    if (next.size <= 0) return next.size;
    buffer = buffer.first(static_cast<size_t>(next.size));
  }
  Reception got(fd_, buffer, kMostDescriptorsInMessage * sizeof(int), 0);
  for (Fd& passed : got.descriptors) close_passed_descriptor(std::move(passed), user_);
  return got.descriptors.empty() && !got.left_some ? got.size : 0;
}

void PeerListener::reset(Fd fd) {
  const int error = errno;
  if (fd_) {
    ::shutdown(fd_.get(), SHUT_RDWR);
    while (accept()) {
    }
    if (errno != EAGAIN) close_connection(std::move(fd_), kNoUid);
  }
  fd_ = std::move(fd);
  errno = error;
}

PeerSocket PeerListener::accept() const {
  return PeerSocket(Fd{::accept4(fd_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)});
}

}  // namespace hvtrace
