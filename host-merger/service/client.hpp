// A program's end of its connection to the service.
#pragma once

#include "recorder/recording_config.hpp"
#include "recorder/session_link.hpp"
#include "service/control.hpp"
#include "service/silence.hpp"
#include "service/stream.hpp"

namespace hvtrace::service {

// Throws Error if no service runs.
Fd connect_or_throw();

// How long a client bears the service's silence.
struct ClientLimits {
  Nanos stopped = kStoppedPatience;
  // Giving up ends the recording and its command, while records can wait in their sources' buffers.
  Nanos stopped_while_recording = 30s;
  Nanos unread = 30s;  // It has not even read the request.
  // An emulated guest can take a minute to start, and another session may be ahead of ours on that guest.
  Nanos answer = 180s;
  Nanos stream = 90s;
};

class Connection {
 public:
  struct Incoming {
    Message message;
    Fd passed;
  };

  Connection(EventLoop& loop, Fd socket, const ClientLimits& limits = {});

  // Gives the answer. Throws Error if none comes.
  Task<Incoming> ask(Message request, int passed = -1);
  // The same for a request that gets an Answer, whose notes are shown and whose error is thrown.
  Task<Incoming> demand(Message request, int passed = -1);
  // A Note or a Progress is left out if the socket is full. Others wait, and so does a failure.
  void tell(const Message& message);
  bool closed() const { return !readable_; }

  // Takes what has come, without a turn of the loop.
  void catch_up();

  Pid service() const { return service_; }
  Silence new_silence() const { return {"the service", service_}; }
  // As they hold at present.
  ClientLimits limits() const;
  // While this holds, it waits for a stopped service without end.
  std::function<bool()> outwaits_stop = [] { return false; };
  // Why a Subscription last gave up.
  std::string complaint;
  StartReport start_report;  // The latest.

  // For a keeper: those that it has not yet acted on.
  std::deque<Incoming> orders;

 private:
  bool receive();
  void send_unsent();

  EventLoop& loop_;
  Fd socket_;
  Pid service_;
  ClientLimits limits_;
  std::optional<Incoming> answer_;
  bool progressed_ = false;
  size_t late_answers_ = 0;  // Still to come, for requests that were given up.
  std::deque<Message> unsent_;
  EventLoop::Handle readable_;
  EventLoop::Handle resending_;
};

// Reads a stream to its end, and finishes the sink. If it is cut short, flushes what came and throws Error.
// `writer` is the silence of who writes it.
void read_whole(StreamReader& reader, Sink& sink, Silence writer, const ClientLimits& limits = {});

struct Listings {
  std::vector<std::pair<std::string, std::vector<wire::Listing>>> machines;  // By name.
  std::vector<std::string> unknown_vms;
};

// Runs the loop. What the service can record for this user, on the host and in those of the VMs that it is
// linked to.
Listings ask_for_listings(EventLoop& loop, Fd socket, std::vector<std::string> vms,
                          const std::string& file = {});

// A session of the service, whose stream comes to this process. A malformed stream is an error out of the
// loop.
class Subscription final : public SessionLink {
 public:
  // `name` is empty for a session that takes no orders. `recording` is described to the service, for
  // `status`.
  Subscription(EventLoop& loop, std::shared_ptr<Connection> connection, std::string name,
               const RecordingConfig& recording);

  Task<> begin(SessionConfig config, SessionOutput& output) override;
  Task<> end() override;

  bool running() const override { return reading_ && !reader_->ended(); }
  StartReport start_report() const override { return connection_->start_report; }
  bool cut_short() const override { return reader_ && !reading_ && !reader_->ended(); }
  const std::string& source_socket() const override { return source_socket_; }

 private:
  void watch(const SessionOutput& output);
  void check_silence();

  EventLoop& loop_;
  std::shared_ptr<Connection> connection_;
  Begin request_;
  std::string source_socket_;
  std::optional<StreamReader> reader_;
  EventLoop::Handle
      reading_;  // Waits for the stream, or for room in the output. Null once the stream has closed.
  Silence silence_;
  bool moved_ = false;  // Since the last check, the stream has brought something, or was not being read.
  bool ending_ = false;
  EventLoop::Handle checking_;
};

}  // namespace hvtrace::service
