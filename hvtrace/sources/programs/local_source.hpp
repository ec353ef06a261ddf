// The collector's side of one connection from the SDK.
#pragma once

#include <memory>
#include <set>

#include "base/peer_socket.hpp"
#include "sources/programs/arena_reader.hpp"
#include "sources/programs/refusal_log.hpp"
#include "sources/programs/socket_set.hpp"
#include "sources/source.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace {

class LocalSource {
 public:
  // What all connections of a collector share.
  struct Shared {
    RefusalLog refusals;
    SocketSet sockets{};
    // Those that poll() has work for. The others sleep, and cost nothing between flushes.
    std::set<ConnectionId> awake{};
    bool wants_poll = false;  // One has woken since the owner last cleared this.
    size_t registered = 0;
    size_t most_registered = 0;
    // No program may hold a descriptor from this number on, so those are left for all else.
    int first_reserved_fd = 0;
    CycleClock cycles{};
    Nanos next_warning{};
  };

  LocalSource(SourceContext& context, Shared& shared, ConnectionId connection, PeerSocket socket,
              const local::Configure& configuration);
  LocalSource(const LocalSource&) = delete;
  LocalSource& operator=(const LocalSource&) = delete;
  ~LocalSource() { stop_listening(); }

  // Handles some of the messages that wait.
  void receive();
  void configure(const local::Configure& configuration);
  // `now` was read before the call. The watermark is reported at once, or when the source has answered.
  void flush(Nanos now);
  // As for Source::poll.
  Nanos poll();
  void describe();
  // Ends its part in the recording without waiting for it.
  void leave(Ending ending);

  Pid pid() const { return pid_; }
  Uid user() const { return user_; }
  bool closed() const { return !socket_ && !registered(); }
  // It stays so after it has gone, until its rings are empty.
  bool registered() const { return reader_ != nullptr; }
  // Whether it has yet to answer the flush that began at `time`.
  bool owes_flush(Nanos time) const { return registered() && flush_asked_ == time; }
  bool owes_description() const { return describing_ && socket_; }

 private:
  template <class Action>
  void guarded(Action action);
  void send_configuration();
  void listen();
  void stop_listening();
  void turn_away(RefusalCause cause);
  void unregister();
  void expel(const std::string& reason);
  bool may_receive();
  void handle(std::string_view bytes, Fd passed);
  void admit(const local::Register& request, Fd arena);
  void finish_flush(Nanos asked, const local::Flushed& answer);
  void stay_awake();
  void report_samples();
  void begin_leaving(Ending ending);
  void finish_leaving();
  void close();

  SourceContext& context_;
  Shared& shared_;
  ConnectionId connection_;
  PeerSocket socket_;
  bool listening_ = false;  // The socket is in the shared set.
  Pid pid_;
  Uid user_;
  Namespaces namespaces_;
  local::Configure configuration_;
  bool describing_ = false;
  local::Register registration_;
  LocalSourceId id_{};
  std::unique_ptr<ArenaReader> reader_;
  std::optional<Ending> leaving_;  // Meanwhile its messages wait.
  std::vector<ClockSample> samples_;
  std::optional<Nanos> flush_asked_;
  Nanos previous_flush_{};
  Nanos awake_until_{};  // From then on it is left to wake the collector, if it can.
  Nanos allowance_ends_{};
  size_t allowance_used_ = 0;
  EventLoop::Handle resending_;
  EventLoop::Handle resuming_;
};

}  // namespace hvtrace
