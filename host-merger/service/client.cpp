#include "service/client.hpp"

#include <poll.h>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/unix_socket.hpp"
#include "vm/finder.hpp"

namespace hvtrace::service {
namespace {

// The service starts one session at a time, and an emulated guest can take a minute over that.
constexpr Nanos kAnswerPatience = 180s;
constexpr Nanos kStreamPatience = 90s;

}  // namespace

Fd connect_or_throw() {
  Fd socket = connect();
  if (!socket)
    throw Error("no service is running; start it with `sudo systemctl start hvtrace` or `hvtrace serve`");
  return socket;
}

Connection::Connection(EventLoop& loop, Fd socket, std::function<void()> check)
    : check_interrupt(std::move(check)),
      loop_(loop),
      socket_(std::move(socket)),
      readable_(loop.on_readable(socket_.get(), [this] { receive(); })) {}

void Connection::receive() {
  Packet packet = receive_packet(socket_);
  if (packet.status == Packet::Status::kClosed) readable_.reset();
  std::optional<Message> message = packet.bytes.empty() ? std::nullopt : decode(packet.bytes);
  if (!message) return;
  if (std::holds_alternative<Order>(*message)) {
    orders.push_back({std::move(*message), std::move(packet.passed)});
  } else {
    answer_ = {std::move(*message), std::move(packet.passed)};
  }
}

Connection::Incoming Connection::ask(const Message& request, int passed) {
  // After any other failure there may still be an answer to read, which says why.
  if (!send(socket_, request, passed) && errno == EMSGSIZE)
    throw UsageError("the options have more than 128 KiB; give fewer");
  const Nanos deadline = absolute_now() + kAnswerPatience;
  while (!loop_.run_until([&] { return answer_ || closed(); }, 50ms)) {
    check_interrupt();
    if (absolute_now() > deadline) throw Error("the service did not answer; see `hvtrace status`");
  }
  if (!answer_) throw Error("the service has ended; start it again");
  return *std::exchange(answer_, std::nullopt);
}

Connection::Incoming Connection::demand(const Message& request, int passed) {
  Incoming incoming = ask(request, passed);
  if (const auto* answer = std::get_if<Answer>(&incoming.message)) take(*answer);
  return incoming;
}

void read_whole(StreamReader& reader, Sink& sink) {
  while (!reader.ended()) {
    pollfd stream{reader.fd(), POLLIN, 0};
    if (::poll(&stream, 1, kStreamPatience / 1ms) == 0 || !reader.read())
      throw Error("the session's stream broke off; see `hvtrace status`");
  }
  sink.finish();
}

Listings ask_for_listings(EventLoop& loop, Fd socket, std::vector<std::string> vms) {
  for (std::string& vm : vms) vm = with_absolute_paths(vm);
  Connection connection(loop, std::move(socket));
  Connection::Incoming answer = connection.demand(AskList{vms});
  Listings all{.unknown_vms = std::get<Answer>(answer.message).unknown_vms};
  Fanout nowhere;
  StreamReader reader(std::move(answer.passed), nowhere);
  reader.on_listing = [&](const std::string& machine, wire::Listing listing) {
    if (all.machines.empty() || all.machines.back().first != machine) all.machines.push_back({machine, {}});
    all.machines.back().second.push_back(std::move(listing));
  };
  read_whole(reader, nowhere);
  return all;
}

Subscription::Subscription(EventLoop& loop, Connection& connection, Begin request, Sink& sink)
    : loop_(loop), connection_(connection), request_(std::move(request)) {
  Connection::Incoming answer = connection.demand(request_);
  if (!answer.passed) throw Error("the service's stream did not arrive; raise the limit with `ulimit -n`");
  source_socket_ = std::get<Answer>(answer.message).source_socket;
  reader_.emplace(std::move(answer.passed), sink);
  readable_ = loop.on_readable(reader_->fd(), [this] {
    if (!reader_->read()) readable_.reset();
  });
}

void Subscription::renew(const SessionConfig& wish) {
  request_.wish = wish;
  request_.new_stream = false;
  const uint64_t runs = reader_->runs() + (running() ? 0 : 1);
  connection_.demand(request_);
  loop_.run_until([&] { return (reader_->runs() >= runs && running()) || !readable_; }, kStreamPatience);
}

void Subscription::stop() {
  connection_.tell(End{});
  // As long as the stream moves.
  for (Nanos reached = -Nanos::max(); std::exchange(reached, horizon()) != horizon();) {
    if (loop_.run_until([&] { return !running(); }, kStreamPatience)) return;
  }
  readable_.reset();
}

}  // namespace hvtrace::service
