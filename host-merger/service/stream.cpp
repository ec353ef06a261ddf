#include "service/stream.hpp"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/error.hpp"
#include "base/prefetch.hpp"
#include "file/definition_codec.hpp"

namespace hvtrace::service {
namespace {

// Time, error, lane and schema, then thread, payload length and route. The payload follows.
constexpr size_t kEventWords = 4;
constexpr size_t kBlockWords = size_t{16} << 10;
// A message of events ends at the first record past a block, and a schema fits in a frame of 1 MiB.
constexpr size_t kMaxMessageBytes = size_t{2} << 20;
// How far ahead to fetch memory that another process, or an earlier round, used last.
constexpr size_t kAheadWords = 256;
constexpr int kSocketBytes = 4 << 20;
constexpr int kReaderPatienceMs = 60'000;
constexpr Nanos kSendPause = 10ms;

// The reader is woken for this much in the ring, 512 KiB, or at the end of a round.
constexpr size_t kWakeWords = size_t{64} << 10;

// Most payloads are a few words, which a loop copies in less time than a call takes. The words may be in the
// ring, where the other side can change them, so each is read exactly once.
Word* copy_payload(const volatile Word* from, size_t words, Word* to) {
  for (size_t i = 0; i < words; ++i) to[i] = from[i];
  return to + words;
}

void require(bool holds) {
  if (!holds) [[unlikely]]
    throw ProtocolError("the session's stream is malformed; check that all of hvtrace is one version");
}

size_t count_events(std::span<const Word> words) {
  size_t count = 0;
  for (size_t at = 0; at + kEventWords <= words.size(); ++count)
    at += kEventWords + static_cast<uint16_t>(words[at + kEventWords - 1] >> 32);
  return count;
}

}  // namespace

std::pair<Fd, Fd> make_stream() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0)
    throw_errno("cannot make a socket pair", "raise the limit with `ulimit -n`");
  ::setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &kSocketBytes, sizeof kSocketBytes);
  // Otherwise the reader could leave a descriptor there, whose close would block the writer's.
  ::shutdown(ends[0], SHUT_RD);
  return {Fd{ends[0]}, Fd{ends[1]}};
}

Word* StreamWriter::add(StreamMessage type, size_t bytes) {
  const size_t words = 1 + words_for(bytes);
  if (blocks_.empty() || blocks_.back().size() + words > blocks_.back().capacity()) {
    if (!writable_) send();
    blocks_.emplace_back().reserve(std::max(words, kBlockWords));
  }
  UninitializedVector<Word>& block = blocks_.back();
  block.resize(block.size() + words);
  backlog_ += words * sizeof(Word);
  Word* const message = &block[block.size() - words];
  block.back() = 0;  // The padding must not show what the memory held before.
  *message = raw(type) | Word{bytes} << 32;
  return message + 1;
}

void StreamWriter::add(StreamMessage type, std::string_view content) {
  content.copy(reinterpret_cast<char*>(add(type, content.size())), content.size());
}

// The place is to be filled before the next call, which may send the message.
Word* StreamWriter::place_events(StreamMessage type, size_t words, size_t count) {
  const std::optional<uint64_t> position =
      ring_ && type == StreamMessage::kEvents ? ring_->claim(words) : std::nullopt;
  if (!position) return add(type, words * sizeof(Word));
  Word* const place = add(StreamMessage::kEventsInRing, 3 * sizeof(Word));
  place[0] = *position;
  place[1] = words;
  place[2] = count;
  unannounced_words_ += words;
  return ring_->at(*position, words).data();
}

void StreamWriter::add_events(StreamMessage type, std::span<const Event> events) {
  while (!events.empty()) {
    size_t count = 0;
    size_t words = 0;
    while (count < events.size() && words < (ring_ ? kBlockWords : kBlockWords / 4))
      words += kEventWords + events[count++].payload_words;
    Word* out = place_events(type, words, count);
    for (const Event& event : events.first(count)) {
      __builtin_prefetch(event.payload + kAheadWords);
      prefetch_for_writing(out, kAheadWords * sizeof(Word));
      *out++ = Value(event.time).slot;
      *out++ = Value(event.error).slot;
      *out++ = raw(event.lane) | Word{raw(event.schema)} << 32;
      *out++ =
          static_cast<uint32_t>(event.tid) | Word{event.payload_words} << 32 | Word{raw(event.route)} << 48;
      out = copy_payload(event.payload, event.payload_words, out);
    }
    events = events.subspan(count);
  }
  // A consumer on another core keeps reading while a long round is written.
  if (writable_ && blocks_.back().size() < kBlockWords / 2) send();
}

void StreamWriter::write(const SharedBatch& batch) {
  for (const Definition& definition : batch->definitions) {
    std::string content;
    hvt::append_definition(content, definition);
    add(StreamMessage::kDefinition, content);
  }
  if (!batch->side.empty()) add_events(StreamMessage::kSideEvents, batch->side);
  if (!batch->events.empty()) add_events(StreamMessage::kEvents, batch->events);
  if (batch->events.empty() && std::exchange(horizon_, batch->horizon) != horizon_)
    add(StreamMessage::kHorizon, {reinterpret_cast<const char*>(&horizon_), sizeof horizon_});
  // A round ends with a batch that has no ordered records.
  if (batch->events.empty() || unannounced_words_ >= kWakeWords) send();
}

void StreamWriter::list(const std::string& machine, const wire::Listing& listing) {
  add(StreamMessage::kListing, machine + '\0' + wire::encode(wire::Report{listing}));
}

void StreamWriter::fail(const std::string& error) {
  try {
    if (!gave_up_) send_now(StreamMessage::kFailure, error);
  } catch (const Error&) {
    // Nobody is left to tell.
  }
}

void StreamWriter::send_now(StreamMessage type, std::string_view content) {
  add(type, content);
  send();
}

size_t StreamWriter::unread_bytes() const {
  int queued = 0;
  ::ioctl(socket_.get(), SIOCOUTQ, &queued);
  return backlog_ + static_cast<size_t>(queued);
}

void StreamWriter::send_later() {
  if (writable_) return;
  try {
    writable_ = loop_->on_writable(socket_.get(), [this] { send(); });
  } catch (const Error&) {
    // A watch takes a descriptor, and the lack of one must not end the service.
    writable_ = loop_->every(kSendPause, [this] { send(); });
  }
}

void StreamWriter::send() {
  unannounced_words_ = 0;
  for (bool waited_out = false; !blocks_.empty();) {
    const std::span<const std::byte> left = std::as_bytes(std::span(blocks_.front())).subspan(sent_of_first_);
    const ssize_t sent = ::send(socket_.get(), left.data(), left.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    const bool full = sent < 0 && (errno == EAGAIN || errno == EINTR);
    if (full && loop_ != nullptr) return send_later();
    // poll waits for most of the socket to be free, so only another try tells a slow reader from a stalled
    // one.
    if (full && !waited_out) {
      pollfd room{socket_.get(), POLLOUT, 0};
      waited_out = ::poll(&room, 1, kReaderPatienceMs) == 0;
      continue;
    }
    waited_out = false;
    gave_up_ = sent < 0 && loop_ == nullptr;
    if (gave_up_) throw Error("its reader stopped reading");
    const size_t done = sent < 0 ? left.size() : static_cast<size_t>(sent);
    backlog_ -= done;
    sent_of_first_ += done;
    if (done < left.size()) continue;
    blocks_.pop_front();
    sent_of_first_ = 0;
  }
  writable_.reset();
}

// Only the copies are checked, since the words may be in the ring.
std::shared_ptr<StreamReader::Received> StreamReader::unpack(std::span<const Word> words, size_t count,
                                                             bool ordered) {
  require(count <= words.size() / kEventWords);
  auto received = std::make_shared<Received>();
  received->events.resize(count);
  received->words.resize(words.size() - count * kEventWords);
  size_t left = received->words.size();
  Word* payload = received->words.data();
  const size_t lanes = catalog().lanes().size();
  const std::span<const Shape> shapes = shapes_;
  Nanos earliest = ordered ? newest_ : -kNever;
  const volatile Word* next = words.data();
  for (Event& event : received->events) {
    __builtin_prefetch(const_cast<const Word*>(next) + kAheadWords);
    const Nanos time = as_nanos(Ticks{next[0]});
    const Nanos error = as_nanos(Ticks{next[1]});
    const Word ids = next[2];
    const Word rest = next[3];
    const auto length = static_cast<uint16_t>(rest >> 32);
    const Route route{static_cast<uint8_t>(rest >> 48)};
    require(static_cast<uint32_t>(ids) < lanes && ids >> 32 < shapes.size() && route <= Route::kLast &&
            left >= length && time >= earliest && time <= kNever && error >= 0ns && error <= kNever + 1ns);
    copy_payload(next + kEventWords, length, payload);
    const Shape& shape = shapes[ids >> 32];
    size_t needed = shape.fields;
    require(needed <= length);
    for (uint64_t mask = shape.tail_mask; mask != 0; mask &= mask - 1) {
      const Word bytes = payload[std::countr_zero(mask)];
      require(bytes <= kMaxStringBytes);
      needed += words_for(bytes);
    }
    require(needed == length && (!shape.is_span || payload[0] <= static_cast<Word>(kNever.count())));
    event.time = time;
    event.error = error;
    event.payload = payload;
    event.lane = LaneId{static_cast<uint32_t>(ids)};
    event.schema = SchemaId{static_cast<uint32_t>(ids >> 32)};
    event.tid = Tid{static_cast<int32_t>(rest)};
    event.payload_words = length;
    event.route = route;
    if (ordered) earliest = time;
    payload += length;
    next += kEventWords + length;
    left -= length;
  }
  require(left == 0);
  if (ordered) newest_ = earliest;
  return received;
}

void StreamReader::pass_on(std::shared_ptr<Received> received) {
  const std::span<const Event> events = received->events;
  if (events.empty()) return;
  const size_t bytes =
      received->events.capacity() * sizeof(Event) + received->words.capacity() * sizeof(Word);
  out_.share(events, {std::move(received)}, bytes);
}

void StreamReader::take_from_ring(std::span<const Word> place) {
  require(ring_ && place.size() >= 3 && place[1] <= kMaxMessageBytes / sizeof(Word));
  const std::span<const Word> words = ring_->at(place[0], place[1]);
  // A writer cannot have announced more than the ring holds before any of it was released.
  ring_words_read_ += words.size();
  require(!words.empty() && ring_words_read_ <= StreamRing::kWords);
  std::shared_ptr<Received> received = unpack(words, place[2], true);
  ring_->release(place[0] + words.size());
  pass_on(std::move(received));
}

void StreamReader::handle(StreamMessage type, std::span<const Word> words, size_t bytes) {
  const std::string_view content(reinterpret_cast<const char*>(words.data()), bytes);
  switch (type) {
    case StreamMessage::kDefinition:
      return hvt::decode_definitions(content, [this](const Definition& definition) {
        out_.define(definition);
        if (const auto* added = std::get_if<SchemaInfo>(&definition))
          shapes_.push_back({added->schema.fields.size(), added->schema.tail_mask(),
                             added->schema.kind == EventKind::kSpan});
      });
    case StreamMessage::kEvents:
      return pass_on(unpack(words, count_events(words), true));
    case StreamMessage::kEventsInRing:
      return take_from_ring(words);
    case StreamMessage::kSideEvents:
      return out_.write_side(unpack(words, count_events(words), false)->events);
    case StreamMessage::kHorizon:
      require(!words.empty());
      horizon_ = as_nanos(Ticks{words[0]});
      require(horizon_ >= -kNever && horizon_ <= kNever);
      return out_.reach(horizon_);
    case StreamMessage::kFlush:
      return out_.flush();
    case StreamMessage::kEnd:
      ended_ = true;
      return;
    case StreamMessage::kRunBegins:
      ended_ = false;
      ++runs_;
      return;
    case StreamMessage::kFailure:
      out_.send();
      throw Error(std::string(content));
    case StreamMessage::kListing:
      const size_t divider = content.find('\0');
      for (wire::Report& report : wire::decode_reports(content.substr(divider + 1))) {
        if (auto* listing = std::get_if<wire::Listing>(&report); listing != nullptr && on_listing)
          on_listing(std::string(content.substr(0, divider)), std::move(*listing));
      }
  }
}

bool StreamReader::read() {
  buffer_.resize(1 + words_for(kMaxMessageBytes));
  char* const bytes = reinterpret_cast<char*>(buffer_.data());
  // No more than stays in the cache.
  const size_t room = std::min(buffer_.size() * sizeof(Word) - filled_bytes_, 2 * kBlockWords * sizeof(Word));
  const ssize_t got = socket_.read({bytes + filled_bytes_, room});
  if (got <= 0) return got < 0 && (errno == EAGAIN || errno == EINTR);
  filled_bytes_ += static_cast<size_t>(got);

  ring_words_read_ = 0;
  size_t at = 0;
  for (const size_t whole = filled_bytes_ / sizeof(Word); at < whole;) {
    const size_t length = buffer_[at] >> 32;
    require(length <= kMaxMessageBytes);
    if (at + 1 + words_for(length) > whole) break;
    handle(StreamMessage{static_cast<uint32_t>(buffer_[at])}, {buffer_.data() + at + 1, words_for(length)},
           length);
    at += 1 + words_for(length);
  }
  filled_bytes_ -= at * sizeof(Word);
  std::memmove(bytes, bytes + at * sizeof(Word), filled_bytes_);
  out_.send();
  return true;
}

}  // namespace hvtrace::service
