#include "vm/transports.hpp"

#include <poll.h>
#include <sys/socket.h>

// After <sys/socket.h>, which it needs.
#include <linux/vm_sockets.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/unix_socket.hpp"

namespace hvtrace {
namespace {

// A guest that takes longer to accept a connection is paused or busy, and gets the benefit of the
// doubt: a refusal then shows as the stream's end.
constexpr int kAnswerPatienceMs = 30;

constexpr const char* kListenRemedy = "start `hvtrace-agent --listen vsock` in the guest";

bool becomes_ready(const Fd& socket, short events) {
  pollfd ready{socket.get(), events, 0};
  return ::poll(&ready, 1, kAnswerPatienceMs) > 0;
}

}  // namespace

Fd dial_unix(const std::string& path) {
  Fd stream = connect_unix(path, SOCK_STREAM);
  if (!stream) {
    throw_errno("cannot connect to '" + path + "'", errno == EACCES ? "run as a user who may open it"
                                                    : errno == EAGAIN
                                                        ? "end the program that is connected to it"
                                                        : "check the path, and that the VM is running");
  }
  return stream;
}

Fd dial_vsock(VsockCid cid, uint32_t port) {
  const sockaddr_vm address{.svm_family = AF_VSOCK, .svm_port = port, .svm_cid = static_cast<uint32_t>(cid)};
  Fd stream{::socket(AF_VSOCK, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
  if (!stream) throw_errno("cannot use vsock", "run `modprobe vhost_vsock`");
  int error =
      ::connect(stream.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ? 0 : errno;
  if (error == EINPROGRESS) {
    error = 0;
    socklen_t size = sizeof error;
    if (becomes_ready(stream, POLLOUT)) ::getsockopt(stream.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  }
  if (error == 0) return stream;
  errno = error;
  throw_errno("cannot connect to vsock " + std::to_string(address.svm_cid) + ":" + std::to_string(port),
              error == ECONNRESET ? kListenRemedy : "check the CID, and that the VM is running");
}

// The hypervisor answers with a line of text, which the frame decoder skips, or closes the stream.
Fd dial_hybrid_vsock(const std::string& path, uint32_t port) {
  Fd stream = dial_unix(path);
  char byte = 0;
  if (!write_all(stream.get(), "CONNECT " + std::to_string(port) + "\n") ||
      (becomes_ready(stream, POLLIN) && ::recv(stream.get(), &byte, 1, MSG_PEEK) <= 0)) {
    throw Error("nothing listens on vsock port " + std::to_string(port) + " behind '" + path + "'; " +
                kListenRemedy);
  }
  return stream;
}

}  // namespace hvtrace
