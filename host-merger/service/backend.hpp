// What the service's clients can have done: by the recorder, or in tests by something that records nothing.
#pragma once

#include <functional>
#include <memory>

#include "base/task.hpp"
#include "service/control.hpp"
#include "service/stream_ring.hpp"

namespace hvtrace::service {

// Its calls are as in Recorder and Session.
class BackendSession {
 public:
  struct State {
    bool running = false;
    bool choked = false;
    Nanos now{};
    uint64_t records = 0;
    uint64_t lost = 0;
    size_t backlog = 0;  // In the service's memory.
  };

  virtual ~BackendSession() = default;

  virtual Task<> begin(SessionConfig config) = 0;
  virtual void end() = 0;
  virtual void abandon() = 0;

  virtual State state() const = 0;
  virtual const SessionConfig& config() const = 0;
  // The backlog, and what waits in the socket. It shrinks with each read by the client.
  virtual size_t unread_bytes() const = 0;

  std::function<void(const StartReport&)> on_start_report = [](const StartReport&) {};
};

class Backend {
 public:
  using Listings = std::vector<std::pair<std::string, wire::Listing>>;

  virtual ~Backend() = default;

  // `stream` is the writer's end, and `reader` the process that has the other.
  virtual std::shared_ptr<BackendSession> open(Fd stream, std::optional<StreamRing> ring, bool absolute_clock,
                                               Pid reader) = 0;
  // These are as in Recorder.
  virtual Task<Listings> list(std::vector<std::string> vms, Uid user, std::string file) = 0;
  virtual bool has_vm(const std::string& vm) const = 0;
  virtual std::vector<MachineStatus> machines() = 0;
  virtual size_t held_bytes() const = 0;
  virtual const std::string& socket_path() const = 0;
};

}  // namespace hvtrace::service
