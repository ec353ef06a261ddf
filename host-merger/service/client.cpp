#include "service/client.hpp"

#include <poll.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/unix_socket.hpp"
#include "vm/finder.hpp"

namespace hvtrace::service {
namespace {

// An emulated guest can take a minute to start, and another session may be ahead of ours on that guest.
constexpr Nanos kAnswerPatience = 180s;
constexpr Nanos kStreamPatience = 90s;
// Past this the stream is left unread, so that the service sees a slow output and counts what is lost to it.
constexpr size_t kMaxOutputBacklog = size_t{16} << 20;
constexpr Nanos kOutputPause = 1ms;

}  // namespace

Fd connect_or_throw() {
  Fd socket = connect();
  if (!socket)
    throw Error("no service is running; start it with `sudo systemctl start hvtrace` or `hvtrace serve`");
  return socket;
}

Connection::Connection(EventLoop& loop, Fd socket)
    : loop_(loop),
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

Task<Connection::Incoming> Connection::ask(Message request, int passed) {
  // After any other failure there may still be an answer to read, which says why.
  if (!send(socket_, request, passed) && errno == EMSGSIZE)
    throw UsageError("the options have more than 128 KiB; give fewer");
  const bool heard = co_await loop_.until([this] { return answer_ || closed(); }, kAnswerPatience);
  if (!heard) throw Error("the service did not answer; see `hvtrace status`");
  if (!answer_) throw Error("the service has ended; start it again");
  co_return *std::exchange(answer_, std::nullopt);
}

Task<Connection::Incoming> Connection::demand(Message request, int passed) {
  Incoming incoming = co_await ask(request, passed);
  if (const auto* answer = std::get_if<Answer>(&incoming.message)) take(*answer);
  co_return incoming;
}

void read_whole(StreamReader& reader, Sink& sink) {
  while (!reader.ended()) {
    pollfd stream{reader.fd(), POLLIN, 0};
    if (::poll(&stream, 1, kStreamPatience / 1ms) == 0 || !reader.read())
      throw Error("the session's stream broke off; see `hvtrace status`");
  }
  sink.finish();
}

Listings ask_for_listings(EventLoop& loop, Fd socket, std::vector<std::string> vms, const std::string& file) {
  for (std::string& vm : vms) vm = with_absolute_paths(vm);
  Connection connection(loop, std::move(socket));
  Connection::Incoming answer = loop.run(connection.demand(AskList{vms, file}));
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

Subscription::Subscription(EventLoop& loop, std::shared_ptr<Connection> connection, std::string name,
                           const RecordingConfig& recording)
    : loop_(loop),
      connection_(std::move(connection)),
      request_{std::move(name), {}, std::string(name_of(recording.storage.mode))} {
  for (const std::string& path : recording.outputs)
    request_.outputs.push_back(std::filesystem::absolute(path));
}

void Subscription::watch(const SessionOutput& output) {
  if (output.backlog() > kMaxOutputBacklog) {
    reading_ = loop_.after(kOutputPause, [this, &output] { watch(output); });
    return;
  }
  reading_ = loop_.on_readable(reader_->fd(), [this, &output] {
    if (!reader_->read()) {
      reading_.reset();
    } else if (output.backlog() > kMaxOutputBacklog) {
      watch(output);
    }
  });
}

Task<> Subscription::begin(SessionConfig config, SessionOutput& output) {
  for (std::string& vm : config.vms) vm = with_absolute_paths(vm);
  request_.config = std::move(config);
  request_.new_stream = !reader_;
  const uint64_t runs = reader_ ? reader_->runs() + (running() ? 0 : 1) : 1;
  std::optional<StreamRing> ring;
  if (request_.new_stream) ring = StreamRing::create();
  request_.offers_ring = ring.has_value();
  const int ring_fd = ring ? ring->fd() : -1;
  Connection::Incoming answer = co_await connection_->demand(request_, ring_fd);
  if (request_.new_stream) {
    if (!answer.passed) throw Error("the service's stream did not arrive; raise the limit with `ulimit -n`");
    source_socket_ = std::get<Answer>(answer.message).source_socket;
    reader_.emplace(std::move(answer.passed), output, std::move(ring));
    watch(output);
    co_return;
  }
  co_await loop_.until([&] { return (reader_->runs() >= runs && running()) || !reading_; }, kStreamPatience);
}

Task<> Subscription::end() {
  connection_->tell(End{});
  // The wait goes on for as long as the stream moves.
  Nanos reached = -Nanos::max();
  while (running() && reached != reader_->horizon()) {
    reached = reader_->horizon();
    co_await loop_.until([this] { return !running(); }, kStreamPatience);
  }
  if (running()) reading_.reset();
}

}  // namespace hvtrace::service
