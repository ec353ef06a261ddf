// A guest's collector, and its link to one recording on the host at a time.
#pragma once

#include <list>
#include <optional>

#include "collector/collector.hpp"
#include "collector/name_reaper.hpp"
#include "host_clock.hpp"
#include "memory_lock.hpp"
#include "outbox.hpp"

namespace hvtrace::agent {

class Agent {
 public:
  // `source_socket` is empty for the usual place.
  Agent(EventLoop& loop, const std::string& source_socket);

  // Takes a stream that a host may speak on. `on_closed` runs when it ends.
  void connect(Fd stream, std::function<void()> on_closed = nullptr);

  // Records with no host, into the sources' own buffers, until one claims the recording. Throws Error.
  void record_boot(const wire::Start& request);
  // Ends the recording in good order. The link is over once the host has it all.
  void say_farewell();
  bool linked() const { return link_.has_value(); }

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
    wire::AgentId inherited{};  // Its `agent` in the link that it took over.
    Nanos heard{};
    Nanos rewound{};
    uint64_t serial = 0;       // Of the latest Start.
    bool takes_pages = false;  // As the host said in its Hello.
    bool started = false;
    bool stopped = false;
    bool listing = false;
    bool unclaimed = false;  // A boot recording that no host has asked for yet.
    bool deferring = false;  // Its records are older than the host's horizon.
  };

  void handle(Connection& from, wire::LinkId id, const wire::Request& request);
  void greet(Connection& from, wire::LinkId id, const wire::Hello& hello);
  void hand_over(wire::LinkId id);
  void report(wire::Report report);
  void send_reports();
  void start(const wire::Start& request);
  void update_hold();
  void acknowledge(uint64_t number);
  void release_link();
  void end_link();
  void check_lease();

  EventLoop& loop_;
  std::list<Connection> connections_;
  std::optional<Link> link_;
  bool handling_ = false;  // A frame, at whose end the reports are sent.
  bool send_posted_ = false;
  MemoryLock memory_lock_;
  HostClock host_clock_;
  NameReaper reaper_;
  Collector collector_;
  EventLoop::Handle lease_timer_;
};

}  // namespace hvtrace::agent
