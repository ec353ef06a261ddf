// A program's end of its connection to the service.
#pragma once

#include "recorder/recording_config.hpp"
#include "recorder/session_link.hpp"
#include "service/control.hpp"
#include "service/stream.hpp"

namespace hvtrace::service {

// Throws Error if no service runs.
Fd connect_or_throw();

class Connection {
 public:
  struct Incoming {
    Message message;
    Fd passed;
  };

  Connection(EventLoop& loop, Fd socket);

  // Gives the answer. Throws Error if none comes.
  Task<Incoming> ask(Message request, int passed = -1);
  // The same for a request that gets an Answer, whose notes are shown and whose error is thrown.
  Task<Incoming> demand(Message request, int passed = -1);
  void tell(const Message& message) { send(socket_, message); }
  bool closed() const { return !readable_; }

  // For a keeper: those that it has not yet acted on.
  std::deque<Incoming> orders;

 private:
  void receive();

  EventLoop& loop_;
  Fd socket_;
  std::optional<Incoming> answer_;
  EventLoop::Handle readable_;
};

// Reads a stream to its end, and finishes the sink. Throws Error if it is cut short.
void read_whole(StreamReader& reader, Sink& sink);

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
  bool cut_short() const override { return reader_ && !reading_ && !reader_->ended(); }
  const std::string& source_socket() const override { return source_socket_; }

 private:
  void watch(const SessionOutput& output);

  EventLoop& loop_;
  std::shared_ptr<Connection> connection_;
  Begin request_;
  std::string source_socket_;
  std::optional<StreamReader> reader_;
  EventLoop::Handle
      reading_;  // Waits for the stream, or for room in the output. Null once the stream has closed.
};

}  // namespace hvtrace::service
