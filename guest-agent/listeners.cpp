#include "listeners.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <cstdio>

#include "base/error.hpp"
#include "base/unix_socket.hpp"

namespace hvtrace::agent {
namespace {

constexpr Nanos kPortSearchPeriod = 250ms;
// A port with no host at its other end only ever reports a hang-up, so it has to be polled.
constexpr Nanos kHostSearchPeriod = 100ms;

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
  pollfd state{port_.get(), POLLIN | POLLOUT, 0};
  ::poll(&state, 1, 0);
  if ((state.revents & POLLHUP) == 0) {
    return agent_.connect(std::move(port_), [this] { retry(kHostSearchPeriod); });
  }
  // An unplugged port gives a hang-up too, and only a read tells the two apart.
  char byte = 0;
  if (::read(port_.get(), &byte, 0) < 0 && errno == ENODEV) port_.reset();
  retry(kHostSearchPeriod);
}

SocketListener::SocketListener(EventLoop& loop, Agent& agent, const std::string& address) {
  if (!address.starts_with("unix:")) throw UsageError("cannot listen at '" + address + "'; give unix:PATH");
  listen_at_path(address.substr(5));
  accepting_ = loop.on_readable(listener_.get(), [this, &agent] {
    Fd stream{::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)};
    if (stream) agent.connect(std::move(stream));
  });
}

// For the agent's own user alone: whoever connects can read the kernel's events.
void SocketListener::listen_at_path(const std::string& path) {
  struct stat info {};
  if (::lstat(path.c_str(), &info) == 0 && S_ISSOCK(info.st_mode) && !connect_unix(path, SOCK_STREAM) &&
      errno == ECONNREFUSED) {
    ::unlink(path.c_str());
  }
  const mode_t mask = ::umask(0077);
  listener_ = listen_unix(path, SOCK_STREAM);
  ::umask(mask);
  if (!listener_) throw_errno("cannot listen at '" + path + "'", "choose a new path in a writable folder");
  path_ = path;
}

SocketListener::~SocketListener() {
  if (!path_.empty()) ::unlink(path_.c_str());
}

}  // namespace hvtrace::agent
