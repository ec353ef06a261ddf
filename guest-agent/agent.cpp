#include "agent.hpp"

#include <algorithm>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/overloaded.hpp"
#include "sources/kernel/static_probes.hpp"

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
// How long it stays awake for a ping that the host has announced, which it does only for --sync precise.
constexpr Nanos kNextPingPatience = 500us;
constexpr size_t kMaxConnections = 16;
// Reports wait for the end of the loop's turn, or until there are this many, and then leave together.
constexpr size_t kSendBytes = size_t{48} << 10;

// The first reading after a wake-up runs from cold caches, which puts its two cycle counts far apart.
CycleReading closest_reading() {
  const auto width = [](const CycleReading& reading) { return raw(reading.after) - raw(reading.before); };
  return std::min({read_clock_with_cycles(), read_clock_with_cycles(), read_clock_with_cycles()},
                  [&](const CycleReading& a, const CycleReading& b) { return width(a) < width(b); });
}

void send_unnumbered(wire::FrameChannel& channel, wire::LinkId id, const wire::Report& report) {
  if (channel.unsent_bytes() < 2 * kOutboxBytes)
    channel.send(wire::encode_frame({id, 0, wire::encode(report)}));
}

}  // namespace

Agent::Agent(EventLoop& loop, const std::string& source_socket)
    : loop_(loop),
      collector_(
          loop, [this](wire::Report news) { report(std::move(news)); }, source_socket) {
  // A boot recording must suit any host.
  collector_.limit_programs(wire::Hello{}.most_programs);
}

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
    handling_ = true;
    for (const wire::Request& request : requests) handle(*connection, frame.link, request);
    handling_ = false;
    send_reports();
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
  if (const auto* ping = std::get_if<wire::Ping>(&request)) {
    if (ping->more) from.channel->expect_more(kNextPingPatience);
    const wire::ClockPair pair = ping->wants_pair ? host_clock_.read() : wire::ClockPair{};
    return send_unnumbered(
        *from.channel, id,
        wire::Pong{link_->agent, ping->number, from.channel->received_at(), closest_reading(), pair});
  }
  link_->heard = absolute_now();
  // The host repeats what may have been lost, so each of these acts once.
  std::visit(Overloaded{
                 [&](const wire::Start& wanted) {
                   if (link_->stopped || (link_->started && wanted.serial <= link_->serial)) return;
                   link_->started = true;
                   link_->serial = wanted.serial;
                   start(wanted);
                 },
                 [&](wire::Stop) {
                   if (!std::exchange(link_->stopped, true)) collector_.stop();
                 },
                 [&](const wire::List& list) {
                   if (std::exchange(link_->listing, true)) return;
                   if (list.file.empty()) return collector_.list();
                   for (wire::Listing& listing : list_static_probes(list.file)) report(std::move(listing));
                   report(wire::Listed{});
                 },
                 [&](wire::Flush flush) { collector_.flush(flush.round); },
                 [&](wire::Ack ack) { acknowledge(ack.received); },
                 [&](wire::Bye) { release_link(); },
                 [](const auto&) {},
             },
             request);
}

void Agent::greet(Connection& from, wire::LinkId id, const wire::Hello& hello) {
  const Nanos now = absolute_now();
  if (link_ && link_->id != id && link_->deferring) release_link();
  if (link_ && link_->unclaimed) {
    link_->id = id;
    link_->unclaimed = false;
    lease_timer_ = loop_.every(1s, [this] { check_lease(); });
  }
  if (link_ && link_->id != id) {
    if (link_->connection != nullptr && link_->connection != &from && now - link_->heard < kTakeOverAfter) {
      return send_unnumbered(*from.channel, id, wire::Greeting{.busy = true});
    }
    hello.takes_over && link_->started && !link_->stopped ? hand_over(id) : end_link();
  }
  if (!link_) {
    link_ = Link{id, wire::AgentId{wire::random_id()}};
    lease_timer_ = loop_.every(1s, [this] { check_lease(); });
  }
  link_->heard = now;
  link_->takes_pages = hello.takes_pages;
  collector_.limit_programs(hello.most_programs);
  if (hello.agent == link_->agent) acknowledge(hello.received);
  send_unnumbered(*from.channel, id,
                  wire::Greeting{.agent = link_->agent,
                                 .system = this_system(),
                                 .hello_sent = hello.sent,
                                 .inherited = link_->inherited});
  const bool moved = std::exchange(link_->connection, &from) != &from;
  if (moved || (now - link_->rewound > kRewindPause && from.channel->unsent_bytes() == 0)) {
    link_->rewound = now;
    link_->outbox.rewind();
    link_->outbox.send(*from.channel, id);
  }
}

// The collector goes on as it is, so nothing is missed until the new host says what it wants.
void Agent::hand_over(wire::LinkId id) {
  link_ = Link{.id = id,
               .agent = wire::AgentId{wire::random_id()},
               .outbox = link_->outbox.for_next_host(link_->agent),
               .inherited = link_->agent};
}

void Agent::record_boot(const wire::Start& request) {
  link_ = Link{.agent = wire::AgentId{wire::random_id()}, .unclaimed = true, .deferring = true};
  update_hold();
  collector_.start(request);
  collector_.take_early_events();
}

// A host that never started it leaves a boot recording for the next one.
void Agent::release_link() {
  if (!link_->deferring) return end_link();
  link_->unclaimed = true;
  link_->connection = nullptr;
  link_->listing = false;
  lease_timer_.reset();
}

void Agent::start(const wire::Start& request) {
  // It leaves at once, since planning what to enable keeps the loop from answering.
  report(wire::Starting{});
  send_reports();
  if (link_->deferring) {
    collector_.hold(false);
    collector_.flush(0);
    link_->deferring = false;
  }
  // Until now a boot recording had to suit any host, and its records had to be marked as deferred.
  collector_.pass_pages(link_->takes_pages);
  collector_.start(request);
}

void Agent::say_farewell() {
  if (!link_ || !link_->started || link_->connection == nullptr) return end_link();
  if (!std::exchange(link_->stopped, true)) collector_.stop();
}

void Agent::update_hold() {
  collector_.hold((link_->deferring && !link_->started) ||
                  (!link_->deferring && link_->outbox.bytes() > kOutboxBytes));
}

void Agent::report(wire::Report report) {
  if (!link_) return;
  if (std::holds_alternative<wire::Listed>(report)) link_->listing = false;
  if (link_->deferring && !link_->started) {
    // The answer to our own start is no news for the host.
    if (const auto* started = std::get_if<wire::Started>(&report)) {
      if (!started->error.empty()) warn("boot tracing: " + started->error);
      return;
    }
  }
  if (auto* records = std::get_if<wire::Records>(&report); records != nullptr && link_->deferring)
    records->chunk.defer();
  link_->outbox.push(report);
  if (const wire::ThreadNames withdrawn = reaper_.observe(report); !withdrawn.threads.empty())
    link_->outbox.push(withdrawn);
  update_hold();
  if (link_->outbox.fresh_bytes() >= kSendBytes) return send_reports();
  if (handling_ || std::exchange(send_posted_, true)) return;
  loop_.post([this] {
    send_posted_ = false;
    send_reports();
  });
}

void Agent::send_reports() {
  if (link_ && link_->connection != nullptr) link_->outbox.send(*link_->connection->channel, link_->id);
}

void Agent::acknowledge(uint64_t number) {
  // Until a host has started it, a boot recording is kept whole for the next one.
  if (!link_->deferring) link_->outbox.acknowledge(number);
  update_hold();
}

void Agent::end_link() {
  link_.reset();
  lease_timer_.reset();
  collector_.abort();
  collector_.pass_pages(false);
  collector_.hold(false);
}

void Agent::check_lease() {
  memory_lock_.renew();
  if (absolute_now() - link_->heard > (link_->connection != nullptr ? kLeaseConnected : kLeaseDisconnected))
    release_link();
}

}  // namespace hvtrace::agent
