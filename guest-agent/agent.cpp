#include "agent.hpp"

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/overloaded.hpp"

namespace hvtrace::agent {
namespace {

// With this much unacknowledged, records stay in their sources' buffers, where overflow is counted.
constexpr size_t kOutboxBytes = size_t{16} << 20;
// A recording whose host is silent for this long is over. The clock stands still while the guest does.
constexpr Nanos kLeaseConnected = 60s;
constexpr Nanos kLeaseDisconnected = 10s;
// Another host connection may take over from one that has been silent for this long.
constexpr Nanos kTakeOverAfter = 2s;
// Hellos pile up while a guest is paused; one resending answers them all.
constexpr Nanos kRewindPause = 250ms;
constexpr size_t kMaxConnections = 16;

void send_unnumbered(wire::FrameChannel& channel, wire::LinkId id, const wire::Report& report) {
  if (channel.unsent_bytes() < 2 * kOutboxBytes)
    channel.send(wire::encode_frame({id, 0, wire::encode(report)}));
}

}  // namespace

Agent::Agent(EventLoop& loop)
    : loop_(loop), collector_(loop, [this](const wire::Report& news) { report(news); }) {}

void Agent::connect(Fd stream, std::function<void()> on_closed) {
  if (connections_.size() >= kMaxConnections && !on_closed) return;
  const auto connection = connections_.emplace(connections_.end());
  const auto on_frame = [this, connection](const wire::Frame& frame) {
    std::vector<wire::Request> requests;
    try {
      requests = wire::decode_requests(frame.payload);
    } catch (const ProtocolError&) {
      return;
    }
    for (const wire::Request& request : requests) handle(*connection, frame.link, request);
  };
  connection->channel.emplace(loop_, std::move(stream), on_frame,
                              [this, connection, on_closed = std::move(on_closed)] {
                                if (link_ && link_->connection == &*connection) link_->connection = nullptr;
                                connections_.erase(connection);
                                if (on_closed) on_closed();
                              });
}

void Agent::handle(Connection& from, wire::LinkId id, const wire::Request& request) {
  if (const auto* hello = std::get_if<wire::Hello>(&request)) return greet(from, id, *hello);
  if (!link_ || link_->id != id || link_->connection != &from) return;
  const Nanos now = continuous_now();
  if (const auto* ping = std::get_if<wire::Ping>(&request)) {
    return send_unnumbered(*from.channel, id, wire::Pong{link_->agent, ping->number, now});
  }
  link_->heard = absolute_now();
  // The host repeats what may have been lost, so each of these acts once.
  std::visit(Overloaded{
                 [&](const wire::Start& start) {
                   if (!std::exchange(link_->started, true)) collector_.start(start);
                 },
                 [&](wire::Stop) {
                   if (!std::exchange(link_->stopped, true)) collector_.stop();
                 },
                 [&](wire::List) {
                   if (!std::exchange(link_->listed, true)) collector_.list();
                 },
                 [&](wire::Flush flush) { collector_.flush(flush.round); },
                 [&](wire::Ack ack) { acknowledge(ack.received); },
                 [&](wire::Bye) { end_link(); },
                 [](const auto&) {},
             },
             request);
}

void Agent::greet(Connection& from, wire::LinkId id, const wire::Hello& hello) {
  const Nanos now = absolute_now();
  if (link_ && link_->id != id) {
    if (link_->connection != nullptr && link_->connection != &from && now - link_->heard < kTakeOverAfter) {
      return send_unnumbered(*from.channel, id, wire::Greeting{.busy = true});
    }
    end_link();
  }
  if (!link_) {
    link_ = Link{id, wire::AgentId{wire::random_id()}};
    lease_timer_ = loop_.every(1s, [this] { check_lease(); });
  }
  link_->heard = now;
  if (hello.agent == link_->agent) acknowledge(hello.received);
  send_unnumbered(*from.channel, id, wire::Greeting{.agent = link_->agent, .system = this_system()});
  const bool moved = std::exchange(link_->connection, &from) != &from;
  if (moved || (now - link_->rewound > kRewindPause && from.channel->unsent_bytes() == 0)) {
    link_->rewound = now;
    link_->outbox.rewind();
    link_->outbox.send(*from.channel, id);
  }
}

void Agent::report(const wire::Report& report) {
  if (!link_) return;
  link_->outbox.push(report);
  collector_.hold(link_->outbox.bytes() > kOutboxBytes);
  if (link_->connection != nullptr) link_->outbox.send(*link_->connection->channel, link_->id);
}

void Agent::acknowledge(uint64_t number) {
  link_->outbox.acknowledge(number);
  collector_.hold(link_->outbox.bytes() > kOutboxBytes);
}

void Agent::end_link() {
  link_.reset();
  lease_timer_.reset();
  collector_.abort();
  collector_.hold(false);
}

void Agent::check_lease() {
  if (absolute_now() - link_->heard > (link_->connection != nullptr ? kLeaseConnected : kLeaseDisconnected))
    end_link();
}

}  // namespace hvtrace::agent
