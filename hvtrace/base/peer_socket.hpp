// Sockets whose other end may be anybody's. A peer can pass a descriptor whose close blocks, and that close
// would happen in whichever call drops it: a read with no room for it, or the close of its socket. These
// classes leave every such close to base/closer.hpp. Drop an event loop's watch before its socket.
#pragma once

#include <span>

#include "base/units.hpp"
#include "base/unix_socket.hpp"

namespace hvtrace {

// A descriptor that a peer has passed. It may be passed on. Any other call on it can block, fstat included.
class PassedFd {
 public:
  PassedFd() = default;
  PassedFd(Fd fd, Uid user) : fd_(std::move(fd)), user_(user) {}
  PassedFd(PassedFd&&) noexcept = default;
  PassedFd& operator=(PassedFd&& other) noexcept;
  ~PassedFd();

  int get() const { return fd_.get(); }
  explicit operator bool() const { return static_cast<bool>(fd_); }
  // The descriptor, if it is shared memory, which is safe to use. Otherwise an empty one.
  Fd take_memory();

 private:
  Fd fd_;
  Uid user_ = kNoUid;
};

struct PeerPacket {
  // kClosed also stands for a packet that cannot be taken, after which the socket must be closed.
  Packet::Status status = Packet::Status::kNone;
  std::string bytes;
  PassedFd passed;
  bool no_room = false;  // It could not be taken because there is no room for its descriptor.
};

// A connection that this process has accepted or made. A descriptor that is no Unix socket is simply read and
// closed.
class PeerSocket {
 public:
  PeerSocket() = default;
  explicit PeerSocket(Fd fd);
  // `user` answers for what comes through it, in place of the one in its credentials.
  PeerSocket(Fd fd, Uid user);
  PeerSocket(PeerSocket&&) noexcept = default;
  PeerSocket& operator=(PeerSocket&& other) noexcept;
  ~PeerSocket() { reset(); }

  const Fd& fd() const { return fd_; }
  int get() const { return fd_.get(); }
  explicit operator bool() const { return static_cast<bool>(fd_); }
  // The peer sees the end at once.
  void reset();

  // For SOCK_SEQPACKET. A packet may bring one descriptor.
  PeerPacket receive();
  // For a stream, as read(2). Bytes that bring a descriptor end the stream.
  ssize_t read(std::span<char> buffer);

 private:
  Fd fd_;
  Uid user_ = kNoUid;
  int unix_type_ = 0;  // SOCK_STREAM or SOCK_SEQPACKET, or 0 for anything else.
};

// A listening Unix socket. Connections that were never accepted can hold descriptors too.
class PeerListener {
 public:
  PeerListener() = default;
  PeerListener(const PeerListener&) = delete;
  ~PeerListener() { reset(); }

  int get() const { return fd_.get(); }
  explicit operator bool() const { return static_cast<bool>(fd_); }
  // Takes what listen_unix() gave, and keeps errno.
  void reset(Fd fd = {});
  // Empty on failure, with errno set.
  PeerSocket accept() const;

 private:
  Fd fd_;
};

}  // namespace hvtrace
