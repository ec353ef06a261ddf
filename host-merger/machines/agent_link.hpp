// The host's end of the link to a guest's agent. It hides lost bytes, lost connections and silences: numbered
// reports come out once and in order for as long as the same agent is at the other end.
#pragma once

#include <functional>
#include <optional>

#include "sources/kernel/page_decoder.hpp"
#include "wire/frame_channel.hpp"

namespace hvtrace {

// Opens a stream towards an agent. Throws Error, with the cause and the remedy.
using Dialer = std::function<Task<Fd>()>;

class AgentLink {
 public:
  // Called from the loop. They may call send() and restart(), but not destroy the link.
  class Listener {
   public:
    virtual ~Listener() = default;
    // An agent answered. If `resumed` it is the same as before, and requests may have been lost meanwhile.
    virtual void on_greeting(const wire::Greeting& greeting, bool resumed) = 0;
    // May throw ProtocolError.
    virtual void on_report(wire::Report& report, Nanos arrival) = 0;
    // The stream ended and cannot be opened again, or the agent broke the protocol.
    virtual void on_broken(Ending ending, const std::string& cause) = 0;
  };

  AgentLink(EventLoop& loop, Dialer dial, Listener& listener, uint32_t most_programs);
  // Tells the agent that the link is over.
  ~AgentLink();

  // Dropped if no agent has answered on the present stream.
  void send(const wire::Request& request);
  // Returns the time just before it left.
  CycleReading send_timed(const wire::Ping& ping);
  // Forgets the agent, so that the next greeting is a new one. Until then it has none.
  void restart();
  // Says goodbye to the agent and forgets it, but expects it to answer the next hello.
  void let_go();
  // Forgets the agent and greets it again at once, even after it has broken the protocol.
  void start_anew();
  // Whether its hellos ask for the recording that the guest had under way on another host.
  void take_over(bool wanted) { takes_over_ = wanted; }
  // A silence that is much longer than this means that something was lost, or that the guest is paused.
  void expect_answers_every(Nanos period) { answer_period_ = period; }
  // Dials or greets now, instead of at the next check.
  void nudge();

  // Whether an agent has answered, or was let go a moment ago and is about to answer again.
  bool has_agent() const;
  // When an agent last answered, or else when the link was made. On the absolute clock.
  Nanos heard() const { return heard_; }
  // The agent that has answered, and the last of its frames that has arrived in order.
  wire::AgentId agent() const { return agent_; }
  uint64_t received() const { return received_; }
  bool has_stream() const { return channel_.has_value(); }
  // Why no agent has answered, if more is known than silence.
  const std::string& problem() const { return problem_; }

 private:
  Task<> dial();
  void say_hello();
  void on_frame(const wire::Frame& frame);
  void on_greeting(const wire::Greeting& greeting);
  void on_closed();
  void check();
  void send_frame(const wire::Request& request) { send_payload(wire::encode(request)); }
  void send_payload(std::string_view payload);

  EventLoop& loop_;
  Dialer dial_;
  Listener& listener_;
  uint32_t most_programs_;
  std::optional<wire::FrameChannel> channel_;
  wire::LinkId id_{wire::random_id()};
  wire::AgentId agent_{};
  bool greeted_ = false;  // On the present stream.
  bool expelled_ = false;
  bool takes_over_ = false;
  // Each new agent costs the trace a source and a clock, so a hello lets in only one.
  bool expects_new_agent_ = false;
  uint64_t received_ = 0;
  PageDecoder pages_;  // The listener gets only Records.
  size_t unacknowledged_bytes_ = 0;
  Nanos heard_{};
  Nanos dialled_{};
  Nanos hello_sent_ = -kNever;
  Nanos let_go_ = -kNever;  // Unless something has happened to the agent or its stream since.
  Nanos hello_pause_;
  Nanos answer_period_ = 100ms;
  std::string problem_;
  EventLoop::Handle timer_;
  Task<> dialing_;
};

}  // namespace hvtrace
