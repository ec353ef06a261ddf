#include "machines/agent_link.hpp"

#include "base/error.hpp"
#include "base/machine_clock.hpp"

namespace hvtrace {
namespace {

constexpr Nanos kCheckPeriod = 100ms;
// Beyond the time between two answers.
constexpr Nanos kLinkSilence = 400ms;
// A vsock stream can stay open, and dead, after its guest was restored. A new one costs nothing.
constexpr Nanos kDeadStream = 10s;
// Hellos get rarer while there is no answer, so that they do not bury a guest that is only slow.
constexpr Nanos kHelloPause = 200ms;
constexpr Nanos kLongestHelloPause = 1s;
// How long an agent that was let go has to answer again, before it counts as absent.
constexpr Nanos kReturnPatience = 3s;
constexpr size_t kAcknowledgeBytes = size_t{1} << 20;
// A guest that reads nothing must not make us keep requests for it without end.
constexpr size_t kMaxUnsentBytes = size_t{1} << 20;

}  // namespace

AgentLink::AgentLink(EventLoop& loop, Dialer dial, Listener& listener, uint32_t most_programs)
    : loop_(loop),
      dial_(std::move(dial)),
      listener_(listener),
      most_programs_(most_programs),
      heard_(absolute_now()),
      hello_pause_(kHelloPause),
      timer_(loop.every(kCheckPeriod, [this] { check(); })) {
  nudge();
}

AgentLink::~AgentLink() { send(wire::Bye{}); }

Task<> AgentLink::dial() {
  try {
    Fd stream = co_await dial_();
    channel_.emplace(
        loop_, std::move(stream), [this](const wire::Frame& frame) { on_frame(frame); },
        [this] { on_closed(); });
  } catch (const Error& error) {
    problem_ = error.what();
    if (agent_ != wire::AgentId{}) listener_.on_broken(Ending::kVanished, "the connection ended");
    co_return;
  }
  problem_.clear();
  dialled_ = absolute_now();
  say_hello();
}

void AgentLink::send_payload(std::string_view payload) {
  if (!channel_ || channel_->unsent_bytes() > kMaxUnsentBytes) return;
  channel_->send(wire::encode_frame({id_, 0, payload}));
}

void AgentLink::send(const wire::Request& request) {
  if (!greeted_) return;
  const bool acknowledges =
      std::holds_alternative<wire::Flush>(request) && std::exchange(unacknowledged_bytes_, 0) > 0;
  // One frame for both costs the guest one interrupt.
  send_payload((acknowledges ? wire::encode(wire::Ack{received_}) : "") + wire::encode(request));
}

CycleReading AgentLink::send_timed(const wire::Ping& ping) {
  const std::string frame = wire::encode_frame({id_, 0, wire::encode(ping)});
  const CycleReading now = read_clock_with_cycles();
  if (greeted_) channel_->send(frame);
  return now;
}

void AgentLink::say_hello() {
  hello_sent_ = absolute_now();
  expects_new_agent_ = true;
  hello_pause_ = std::min(hello_pause_ * 3 / 2, kLongestHelloPause);
  send_frame(wire::Hello{.agent = agent_,
                         .received = received_,
                         .sent = continuous_now(),
                         .takes_pages = true,
                         .most_programs = most_programs_,
                         .takes_over = takes_over_});
}

void AgentLink::restart() {
  id_ = wire::LinkId{wire::random_id()};
  agent_ = {};
  received_ = 0;
  greeted_ = false;
  let_go_ = -kNever;
}

void AgentLink::let_go() {
  send(wire::Bye{});
  restart();
  let_go_ = absolute_now();
}

bool AgentLink::has_agent() const { return greeted_ || absolute_now() < let_go_ + kReturnPatience; }

void AgentLink::start_anew() {
  if (greeted_) let_go();
  expelled_ = false;
  hello_pause_ = kHelloPause;
  nudge();
}

void AgentLink::nudge() {
  if (expelled_) return;
  if (channel_) {
    say_hello();
  } else if (!dialing_.running()) {
    dialing_ = loop_.spawn(dial());
  }
}

void AgentLink::check() {
  const Nanos now = absolute_now();
  if (channel_ && now - std::max(heard_, dialled_) > kDeadStream) on_closed();
  if (!channel_ ||
      ((!greeted_ || now - heard_ > answer_period_ + kLinkSilence) && now - hello_sent_ > hello_pause_))
    nudge();
}

void AgentLink::on_closed() {
  channel_.reset();
  greeted_ = false;
  let_go_ = -kNever;
}

void AgentLink::on_greeting(const wire::Greeting& greeting) {
  if (greeting.busy) {
    problem_ = "its agent is busy with another recording; wait for that to end";
    return;
  }
  const bool resumed = agent_ != wire::AgentId{} && greeting.agent == agent_;
  if (!resumed) {
    // The next hello asks again, in case this was a real agent that read an old one.
    if (!std::exchange(expects_new_agent_, false)) {
      greeted_ = false;
      return;
    }
    agent_ = greeting.agent;
    received_ = 0;
    pages_ = {};
  }
  greeted_ = true;
  problem_.clear();
  listener_.on_greeting(greeting, resumed);
}

void AgentLink::on_frame(const wire::Frame& frame) {
  // What is left over from another link, or repeated, or out of turn.
  if (frame.link != id_ || (frame.number != 0 && (!greeted_ || frame.number <= received_))) return;
  if (frame.number > received_ + 1) {
    if (absolute_now() - hello_sent_ > kHelloPause) say_hello();
    return;
  }
  heard_ = absolute_now();
  hello_pause_ = kHelloPause;
  if (frame.number != 0) {
    received_ = frame.number;
    unacknowledged_bytes_ += frame.payload.size();
    if (unacknowledged_bytes_ > kAcknowledgeBytes) {
      unacknowledged_bytes_ = 0;
      send_frame(wire::Ack{received_});
    }
  }
  try {
    for (wire::Report& report : wire::decode_reports(frame.payload)) {
      if (const auto* greeting = std::get_if<wire::Greeting>(&report)) {
        on_greeting(*greeting);
      } else if (const auto* pong = std::get_if<wire::Pong>(&report);
                 greeted_ && (!pong || pong->agent == agent_)) {
        pages_.translate(report);
        listener_.on_report(report, channel_->received_at());
      }
    }
  } catch (const ProtocolError& error) {
    send(wire::Bye{});
    problem_ =
        std::string("its agent broke the protocol (") + error.what() + "); restart or upgrade hvtrace-agent";
    expelled_ = true;
    on_closed();
    listener_.on_broken(Ending::kExpelled, problem_);
  }
}

}  // namespace hvtrace
