// A program's end of its connection to the service.
#pragma once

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

  Connection(
      EventLoop& loop, Fd socket, std::function<void()> check = [] {});

  // Runs the loop until the answer has come. `check_interrupt` is called often, and may throw. Throws Error
  // if none comes.
  Incoming ask(const Message& request, int passed = -1);
  // The same for a request that gets an Answer, whose notes are shown and whose error is thrown.
  Incoming demand(const Message& request, int passed = -1);
  void tell(const Message& message) { send(socket_, message); }
  bool closed() const { return !readable_; }

  std::function<void()> check_interrupt;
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

// What the service can record for this user, on the host and in those of the VMs that it is linked to.
Listings ask_for_listings(EventLoop& loop, Fd socket, std::vector<std::string> vms);

// A session of the service, whose stream goes to a sink of this process. A sink's errors come out of the
// loop.
class Subscription {
 public:
  // Returns once every source has confirmed. Throws Error, with the sink untouched.
  Subscription(EventLoop& loop, Connection& connection, Begin request, Sink& sink);

  // Starts it again in the same stream, or changes what it records. Throws Error.
  void renew(const SessionConfig& wish);
  // Collects the rest. It does not finish the sink.
  void stop();

  bool running() const { return !reader_->ended() && readable_; }
  // Whether the stream broke off before its end.
  bool cut_short() const { return !reader_->ended() && !readable_; }
  Nanos horizon() const { return reader_->horizon(); }
  const std::string& source_socket() const { return source_socket_; }

 private:
  EventLoop& loop_;
  Connection& connection_;
  Begin request_;
  std::string source_socket_;
  std::optional<StreamReader> reader_;
  EventLoop::Handle readable_;
};

}  // namespace hvtrace::service
