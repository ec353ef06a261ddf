// A guest's collector, and its link to one recording on the host at a time.
#pragma once

#include <list>
#include <optional>

#include "collector/collector.hpp"
#include "outbox.hpp"

namespace hvtrace::agent {

class Agent {
 public:
  explicit Agent(EventLoop& loop);

  // Takes a stream that a host may speak on. `on_closed` runs when it ends.
  void connect(Fd stream, std::function<void()> on_closed = nullptr);

 private:
  struct Connection {
    std::optional<wire::FrameChannel> channel;
  };
  // A link outlives its connection for a while, so that the host can come back and resume it.
  struct Link {
    wire::LinkId id{};
    wire::AgentId agent{};
    Connection* connection = nullptr;
    Outbox outbox{};
    Nanos heard{};
    Nanos rewound{};
    bool started = false;
    bool stopped = false;
    bool listed = false;
  };

  void handle(Connection& from, wire::LinkId id, const wire::Request& request);
  void greet(Connection& from, wire::LinkId id, const wire::Hello& hello);
  void report(const wire::Report& report);
  void acknowledge(uint64_t number);
  void end_link();
  void check_lease();

  EventLoop& loop_;
  std::list<Connection> connections_;
  std::optional<Link> link_;
  Collector collector_;
  EventLoop::Handle lease_timer_;
};

}  // namespace hvtrace::agent
