// Carries bytes between a libvirt stream and one end of a socket pair, on libvirt's event thread.
#include <sys/socket.h>

#include <array>
#include <mutex>

#include "base/error.hpp"
#include "base/files.hpp"
#include "vm/libvirt/devices.hpp"
#include "wire/messages.hpp"

namespace hvtrace::libvirt {
namespace {

// Each of the two registrations holds a reference, which libvirt drops when it has been removed.
class Bridge {
 public:
  using Reference = std::shared_ptr<Bridge>;

  Bridge(Owned<virStream, virStreamFree> stream, Fd socket)
      : stream_(std::move(stream)), socket_(std::move(socket)) {}

  static void start(const Reference& bridge) {
    const auto drop = [](void* reference) { delete static_cast<Reference*>(reference); };
    const auto on_stream = [](virStreamPtr, int, void* self) {
      Reference(*static_cast<Reference*>(self))->from_guest();
    };
    const auto on_socket = [](int, int, int, void* self) {
      Reference(*static_cast<Reference*>(self))->to_guest();
    };
    const std::lock_guard lock(bridge->starting_);
    bridge->watch_ = virEventAddHandle(bridge->socket_.get(), VIR_EVENT_HANDLE_READABLE, on_socket,
                                       new Reference(bridge), drop);
    virStreamEventAddCallback(bridge->stream_.get(),
                              VIR_STREAM_EVENT_READABLE | VIR_STREAM_EVENT_ERROR | VIR_STREAM_EVENT_HANGUP,
                              on_stream, new Reference(bridge), drop);
  }

 private:
  void from_guest() {
    constexpr int kWouldBlock = -2;
    int got = 0;
    while ((got = virStreamRecv(stream_.get(), buffer_.data(), buffer_.size())) > 0) {
      if (!write_all(socket_.get(), {buffer_.data(), static_cast<size_t>(got)})) break;
    }
    if (got != kWouldBlock) end();
  }

  void to_guest() {
    const ssize_t got = ::read(socket_.get(), buffer_.data(), buffer_.size());
    if (got <= 0 || virStreamSend(stream_.get(), buffer_.data(), static_cast<size_t>(got)) < 0) end();
  }

  void end() {
    const std::lock_guard lock(starting_);
    if (watch_ < 0) return;
    virEventRemoveHandle(std::exchange(watch_, -1));
    virStreamEventRemoveCallback(stream_.get());
    virStreamAbort(stream_.get());
    ::shutdown(socket_.get(), SHUT_RDWR);
  }

  Owned<virStream, virStreamFree> stream_;
  Fd socket_;
  std::mutex starting_;
  int watch_ = -1;
  std::array<char, size_t{64} << 10> buffer_{};
};

}  // namespace

Fd open_channel_stream(const Domain& domain) {
  Owned<virStream, virStreamFree> stream{
      virStreamNew(virDomainGetConnect(domain.get()), VIR_STREAM_NONBLOCK)};
  if (!stream ||
      virDomainOpenChannel(domain.get(), std::string(wire::kAgentPortName).c_str(), stream.get(), 0) != 0) {
    throw Error("cannot open its channel (" + last_error() +
                "); end any other recording of it, or run as root");
  }
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_errno("cannot make a socket pair");
  Bridge::start(std::make_shared<Bridge>(std::move(stream), Fd{ends[0]}));
  return Fd{ends[1]};
}

}  // namespace hvtrace::libvirt
