// A merged stream on a Unix socket: messages of whole 64-bit words, the first of which has the type in its
// low half and the length in bytes of the rest in its high half.
#pragma once

#include <deque>
#include <functional>

#include "base/event_loop.hpp"
#include "base/peer_socket.hpp"
#include "base/uninitialized.hpp"
#include "record/batch_builder.hpp"
#include "record/catalog.hpp"
#include "service/stream_ring.hpp"
#include "wire/messages.hpp"

namespace hvtrace::service {

enum class StreamMessage : uint32_t {
  kDefinition,
  kEvents,
  kSideEvents,
  kHorizon,
  kFlush,
  kEnd,
  kListing,
  kRunBegins,
  kEventsInRing,
  kFailure
};

// The writer's end of a new stream, and the reader's. Nothing can be sent the other way. Throws Error.
std::pair<Fd, Fd> make_stream();

// It may go on after finish(): that only ends one run of a session.
class StreamWriter final : public Sink {
 public:
  // Never blocks: what the socket does not take waits in memory, and goes nowhere once the reader is gone.
  // Ordered records go through `ring` whenever it has room.
  StreamWriter(EventLoop& loop, Fd socket, std::optional<StreamRing> ring = {})
      : loop_(&loop), socket_(std::move(socket)), ring_(std::move(ring)) {}
  // Waits for the reader, and throws Error if that has gone or stalled.
  explicit StreamWriter(Fd socket) : socket_(std::move(socket)) {}

  size_t backlog() const { return backlog_; }
  // The same with the memory of what waits in the socket.
  size_t unread_bytes() const;

  void write(const SharedBatch& batch) override;
  void flush() override { send_now(StreamMessage::kFlush, {}); }
  void finish() override { send_now(StreamMessage::kEnd, {}); }
  // Takes back the last finish().
  void begin_run() { add(StreamMessage::kRunBegins, std::string_view{}); }
  void list(const std::string& machine, const wire::Listing& listing);
  // In place of finish(). The reader throws this error, if it still reads.
  void fail(const std::string& error);

 private:
  // Returns the place for the message's content.
  Word* add(StreamMessage type, size_t bytes);
  void add(StreamMessage type, std::string_view content);
  Word* place_events(StreamMessage type, size_t words, size_t count);
  void add_events(StreamMessage type, std::span<const Event> events);
  void send_now(StreamMessage type, std::string_view content);
  void send();
  void send_later();

  EventLoop* loop_ = nullptr;
  Fd socket_;
  std::optional<StreamRing> ring_;
  size_t unannounced_words_ = 0;  // In the ring, since the last send().
  std::deque<UninitializedVector<Word>> blocks_;
  size_t sent_of_first_ = 0;
  size_t backlog_ = 0;
  bool gave_up_ = false;  // On a reader that it waited for.
  Nanos horizon_ = -kNever;
  EventLoop::Handle writable_;
};

// The writer may be another user's process, so events are checked against their schemas.
class StreamReader {
 public:
  // The sink is not finished: ended() tells when to.
  StreamReader(Fd socket, Sink& sink, std::optional<StreamRing> ring = {})
      : socket_(std::move(socket)), ring_(std::move(ring)), out_(sink) {}

  int fd() const { return socket_.get(); }
  // Takes what is there, or some of it. False once the writer has closed. Throws ProtocolError, the writer's
  // own Error, and whatever the sink throws.
  bool read();

  bool ended() const { return ended_; }
  uint64_t runs() const { return runs_; }
  Nanos horizon() const { return horizon_; }
  const Catalog& catalog() const { return out_.catalog(); }

  std::function<void(const std::string& machine, wire::Listing)> on_listing;

 private:
  struct Shape {
    size_t fields;
    uint64_t tail_mask;
    bool is_span;
  };

  // The reader's own copy of some records. The words never grow, so the payloads stay in place.
  struct Received {
    UninitializedVector<Event> events;
    UninitializedVector<Word> words;
  };

  void take_from_ring(std::span<const Word> place);
  void pass_on(std::shared_ptr<Received> received);
  void handle(StreamMessage type, std::span<const Word> words, size_t bytes);
  std::shared_ptr<Received> unpack(std::span<const Word> words, size_t count, bool ordered);

  PeerSocket socket_;
  std::optional<StreamRing> ring_;
  size_t ring_words_read_ = 0;  // In this call of read().
  BatchBuilder out_;
  std::vector<Shape> shapes_;
  std::vector<Word> buffer_;
  size_t filled_bytes_ = 0;
  Nanos newest_ = -kNever;
  Nanos horizon_ = -kNever;
  bool ended_ = false;
  uint64_t runs_ = 0;
};

}  // namespace hvtrace::service
