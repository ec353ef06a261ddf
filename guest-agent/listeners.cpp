#include "listeners.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>

// After <sys/socket.h>, which it needs.
#include <linux/vm_sockets.h>

#include <cstdio>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "base/unix_socket.hpp"

namespace hvtrace::agent {
namespace {

constexpr Nanos kPortSearchPeriod = 250ms;
// The kernel tells of a host that connects. This is in case that it does not.
constexpr Nanos kHostSearchPeriod = 2s;
// After a host has left, so that one which keeps coming and going cannot keep the agent busy.
constexpr Nanos kReopenPause = 100ms;

// By its name in sysfs, since an initramfs has no udev to make /dev/virtio-ports.
std::string find_port() {
  const std::string ports = "/sys/class/virtio-ports/";
  for (const std::string& port : list_folder(ports)) {
    if (read_line(ports + port + "/name") == wire::kAgentPortName) return "/dev/" + port;
  }
  return {};
}

}  // namespace

void SerialPort::retry(Nanos delay) {
  timer_ = loop_.after(delay, [this] { try_open(); });
}

void SerialPort::try_open() {
  if (!port_) {
    const std::string path = find_port();
    if (!path.empty()) port_.reset(::open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
    if (!path.empty() && !port_ && (errno == EBUSY || errno == EACCES) && !std::exchange(complained_, true)) {
      std::fprintf(stderr, "hvtrace-agent: cannot open %s: %s; %s\n", path.c_str(), errno_text().c_str(),
                   errno == EBUSY ? "waiting for the agent that has it to end" : "run as root");
    }
    if (!port_) return retry(kPortSearchPeriod);
  }
  look_for_host();
}

// With no host at its other end a port is always ready, so only an edge-triggered wait can sleep on it.
// Opening it again and again instead would make the guest wait for the hypervisor each time.
void SerialPort::watch_port() {
  edges_.reset(::epoll_create1(EPOLL_CLOEXEC));
  epoll_event event{.events = EPOLLIN | EPOLLOUT | EPOLLET};
  if (!edges_ || ::epoll_ctl(edges_.get(), EPOLL_CTL_ADD, port_.get(), &event) != 0) return;
  watching_ = loop_.on_readable(edges_.get(), [this] {
    epoll_event taken{};
    ::epoll_wait(edges_.get(), &taken, 1, 0);
    look_for_host();
  });
}

void SerialPort::look_for_host() {
  pollfd state{port_.get(), POLLIN | POLLOUT, 0};
  ::poll(&state, 1, 0);
  // A port with no host is also readable. One that has been unplugged gives only the hang-up.
  if ((state.revents & (POLLHUP | POLLIN)) == (POLLHUP | POLLIN)) {
    if (!watching_) watch_port();
    return retry(watching_ ? kHostSearchPeriod : kReopenPause);
  }
  timer_.reset();
  watching_.reset();
  edges_.reset();
  if ((state.revents & POLLHUP) == 0)
    return agent_.connect(std::move(port_), [this] { retry(kReopenPause); });
  port_.reset();
  retry(kReopenPause);
}

SocketListener::SocketListener(EventLoop& loop, Agent& agent, const std::string& address) {
  if (address.starts_with("unix:")) {
    listen_at_path(address.substr(5));
  } else {
    listen_on_vsock(address);
  }
  accepting_ = loop.on_readable(listener_.get(), [this, &agent] {
    sockaddr_vm peer{};
    socklen_t size = sizeof peer;
    Fd stream{
        ::accept4(listener_.get(), reinterpret_cast<sockaddr*>(&peer), &size, SOCK_NONBLOCK | SOCK_CLOEXEC)};
    // Over vsock, the guest's own programs and its nested guests could connect too.
    if (stream && (peer.svm_family != AF_VSOCK || peer.svm_cid == VMADDR_CID_HOST))
      agent.connect(std::move(stream));
  });
}

void SocketListener::listen_on_vsock(const std::string& address) {
  std::optional<uint32_t> port = wire::kAgentVsockPort;
  if (address != "vsock")
    port = address.starts_with("vsock:") ? parse_integer<uint32_t>(address.substr(6)) : std::nullopt;
  if (!port) throw UsageError("cannot listen at '" + address + "'; give serial, vsock[:PORT] or unix:PATH");
  const sockaddr_vm any{.svm_family = AF_VSOCK, .svm_port = *port, .svm_cid = VMADDR_CID_ANY};
  listener_.reset(::socket(AF_VSOCK, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!listener_ || ::bind(listener_.get(), reinterpret_cast<const sockaddr*>(&any), sizeof any) != 0 ||
      ::listen(listener_.get(), SOMAXCONN) != 0) {
    throw_errno("cannot listen on vsock", "give the VM a vsock device, and check that no other agent runs");
  }
}

// For the agent's own user alone: whoever connects can read the kernel's events.
void SocketListener::listen_at_path(const std::string& path) {
  const mode_t mask = ::umask(0077);
  listener_ = listen_unix_anew(path, SOCK_STREAM);
  ::umask(mask);
  if (!listener_) throw_errno("cannot listen at '" + path + "'", "choose a new path in a writable folder");
  path_ = path;
}

SocketListener::~SocketListener() {
  if (!path_.empty()) ::unlink(path_.c_str());
}

}  // namespace hvtrace::agent
