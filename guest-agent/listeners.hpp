// The ways in which a host reaches the agent.
#pragma once

#include <string>

#include "agent.hpp"

namespace hvtrace::agent {

// The virtio-serial port. It is waited for, and may be unplugged and come back.
class SerialPort {
 public:
  SerialPort(EventLoop& loop, Agent& agent) : loop_(loop), agent_(agent) { try_open(); }

 private:
  void try_open();
  void watch_port();
  void look_for_host();
  void retry(Nanos delay);

  EventLoop& loop_;
  Agent& agent_;
  Fd port_;
  bool complained_ = false;
  Fd edges_;  // An epoll set with the port in it, while that has no host.
  EventLoop::Handle watching_;
  EventLoop::Handle timer_;
};

class SocketListener {
 public:
  // `address` is vsock[:PORT] or unix:PATH. Throws UsageError or Error.
  SocketListener(EventLoop& loop, Agent& agent, const std::string& address);
  SocketListener(const SocketListener&) = delete;
  SocketListener& operator=(const SocketListener&) = delete;
  ~SocketListener();

 private:
  void listen_on_vsock(const std::string& address);
  void listen_at_path(const std::string& path);

  std::string path_;
  Fd listener_;
  EventLoop::Handle accepting_;
};

}  // namespace hvtrace::agent
