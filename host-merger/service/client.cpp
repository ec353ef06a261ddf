#include "service/client.hpp"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <filesystem>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/unix_socket.hpp"
#include "vm/finder.hpp"

namespace hvtrace::service {
namespace {

constexpr Nanos kSilenceStep = 500ms;
// Past this the stream is left unread, so that the service sees a slow output and counts what is lost to it.
constexpr size_t kMaxOutputBacklog = size_t{16} << 20;
constexpr Nanos kOutputPause = 1ms;

// Whether the other end has yet to read something that was sent.
bool has_unread(const Fd& socket) {
  int queued = 0;
  return ::ioctl(socket.get(), SIOCOUTQ, &queued) == 0 && queued > 0;
}

void flush_if_possible(Sink& sink) {
  try {
    sink.flush();
  } catch (const Error&) {
    // The first error is the one to tell, and may have been this one.
  }
}

}  // namespace

Fd connect_or_throw() {
  Fd socket = connect();
  if (!socket)
    throw Error("no service is running; start it with `sudo systemctl start hvtrace` or `hvtrace serve`");
  return socket;
}

Connection::Connection(EventLoop& loop, Fd socket, const ClientLimits& limits)
    : loop_(loop),
      socket_(std::move(socket)),
      service_{peer_of(socket_).pid},
      limits_(limits),
      readable_(loop.on_readable(socket_.get(), [this] { receive(); })) {}

ClientLimits Connection::limits() const {
  ClientLimits limits = limits_;
  if (outwaits_stop()) limits.stopped = limits.stopped_while_recording = kNever;
  return limits;
}

void Connection::catch_up() {
  while (!closed() && receive()) {
  }
}

// False if nothing has come.
bool Connection::receive() {
  Packet packet = receive_packet(socket_);
  if (packet.status == Packet::Status::kClosed) readable_.reset();
  std::optional<Message> message = packet.bytes.empty() ? std::nullopt : decode(packet.bytes);
  if (!message) return packet.status == Packet::Status::kReceived;
  if (std::holds_alternative<Order>(*message)) {
    orders.push_back({std::move(*message), std::move(packet.passed)});
  } else if (std::holds_alternative<Progress>(*message)) {
    progressed_ = true;
  } else if (auto* report = std::get_if<StartReport>(&*message)) {
    start_report = std::move(*report);
  } else if (late_answers_ > 0) {
    --late_answers_;
  } else {
    answer_ = {std::move(*message), std::move(packet.passed)};
  }
  return true;
}

void Connection::tell(const Message& message) {
  const auto* note = std::get_if<Note>(&message);
  const bool may_be_lost = note != nullptr ? !note->is_failure : std::holds_alternative<Progress>(message);
  if (may_be_lost && !unsent_.empty()) return;
  unsent_.push_back(message);
  send_unsent();
}

void Connection::send_unsent() {
  while (!unsent_.empty() && (send(socket_, unsent_.front()) || errno != EAGAIN)) unsent_.pop_front();
  resending_ = unsent_.empty() ? nullptr : loop_.after(kSilenceStep, [this] { send_unsent(); });
}

Task<Connection::Incoming> Connection::ask(Message request, int passed) {
  // After any other failure there may still be an answer to read, which says why.
  if (!send(socket_, request, passed) && errno == EMSGSIZE)
    throw UsageError("the options have more than 128 KiB; give fewer");
  for (Silence silence = new_silence();;) {
    const bool heard = co_await loop_.until([this] { return answer_ || closed(); }, kSilenceStep);
    if (heard) break;
    const ClientLimits now = limits();
    if (std::exchange(progressed_, false)) {
      silence.reset();
    } else if (silence.outlasts(kSilenceStep, {now.stopped, has_unread(socket_) ? now.unread : now.answer})) {
      ++late_answers_;
      throw NoAnswer(silence.complaint());
    }
  }
  if (!answer_) throw Error("the service has ended; start it again");
  co_return *std::exchange(answer_, std::nullopt);
}

Task<Connection::Incoming> Connection::demand(Message request, int passed) {
  Incoming incoming = co_await ask(request, passed);
  if (const auto* answer = std::get_if<Answer>(&incoming.message)) take(*answer);
  co_return incoming;
}

void read_whole(StreamReader& reader, Sink& sink, Silence writer, const ClientLimits& limits) {
  try {
    while (!reader.ended()) {
      pollfd stream{reader.fd(), POLLIN, 0};
      if (::poll(&stream, 1, kSilenceStep / 1ms) != 0) {
        writer.reset();
        if (!reader.read())
          throw Error("the stream broke off, as its writer has ended; see `hvtrace status`");
      } else if (writer.outlasts(kSilenceStep, {limits.stopped, limits.stream})) {
        throw NoAnswer(writer.complaint());
      }
    }
  } catch (const Error&) {
    // With nothing to put in them, the outputs stay as they were.
    if (!reader.catalog().machines().empty()) flush_if_possible(sink);
    throw;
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
  read_whole(reader, nowhere, connection.new_silence());
  return all;
}

Subscription::Subscription(EventLoop& loop, std::shared_ptr<Connection> connection, std::string name,
                           const RecordingConfig& recording)
    : loop_(loop),
      connection_(std::move(connection)),
      request_{std::move(name), {}, std::string(name_of(recording.storage.mode))},
      silence_(connection_->new_silence()) {
  for (const std::string& path : recording.outputs)
    request_.outputs.push_back(std::filesystem::absolute(path));
}

void Subscription::watch(const SessionOutput& output) {
  moved_ = true;
  if (output.backlog() > kMaxOutputBacklog) {
    reading_ = loop_.after(kOutputPause, [this, &output] { watch(output); });
    return;
  }
  reading_ = loop_.on_readable(reader_->fd(), [this, &output] {
    moved_ = true;
    if (!reader_->read()) {
      reading_.reset();
    } else if (output.backlog() > kMaxOutputBacklog) {
      watch(output);
    }
  });
}

Task<> Subscription::begin(SessionConfig config, SessionOutput& output) {
  if (cut_short()) throw Error("the session's stream has broken off; remove the session, and start it anew");
  for (std::string& vm : config.vms) vm = with_absolute_paths(vm);
  request_.config = std::move(config);
  request_.new_stream = !reader_;
  if (!running()) connection_->start_report = {};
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
  } else {
    co_await loop_.until([&] { return (reader_->runs() >= runs && running()) || !reading_; },
                         connection_->limits().stream);
  }
  ending_ = false;
  silence_.reset();
  checking_ = loop_.every(kSilenceStep, [this] { check_silence(); });
}

Task<> Subscription::end() {
  connection_->tell(End{});
  ending_ = true;
  co_await loop_.until([this] { return !running(); });
  // The last report was sent before the stream's end.
  connection_->catch_up();
}

// A service that runs may be starved for long in the middle of a recording, and that is worth recording.
void Subscription::check_silence() {
  if (!running()) return checking_.reset();
  if (std::exchange(moved_, false)) return silence_.reset();
  const ClientLimits limits = connection_->limits();
  if (!silence_.outlasts(kSilenceStep, ending_ ? SilenceLimits{limits.stopped, limits.stream}
                                               : SilenceLimits{limits.stopped_while_recording}))
    return;
  connection_->complaint = silence_.complaint();
  warn(connection_->complaint);
  reading_.reset();
}

}  // namespace hvtrace::service
