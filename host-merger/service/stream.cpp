#include "service/stream.hpp"

#include <poll.h>
#include <sys/socket.h>

#include "base/error.hpp"
#include "file/definition_codec.hpp"

namespace hvtrace::service {
namespace {

// Time, error, lane and schema, then thread, payload length and route. The payload follows.
constexpr size_t kEventWords = 4;
constexpr size_t kBlockWords = size_t{16} << 10;
// A message of events ends at the first record past a block, and a schema fits in a frame of 1 MiB.
constexpr size_t kMaxMessageBytes = size_t{2} << 20;
constexpr int kSocketBytes = 4 << 20;
constexpr int kReaderPatienceMs = 60'000;

void require(bool holds) {
  if (!holds)
    throw ProtocolError("the session's stream is malformed; check that all of hvtrace is one version");
}

}  // namespace

std::pair<Fd, Fd> make_stream() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0)
    throw_errno("cannot make a socket pair", "raise the limit with `ulimit -n`");
  ::setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &kSocketBytes, sizeof kSocketBytes);
  return {Fd{ends[0]}, Fd{ends[1]}};
}

Word* StreamWriter::add(StreamMessage type, size_t bytes) {
  const size_t words = 1 + words_for(bytes);
  if (blocks_.empty() || blocks_.back().size() + words > blocks_.back().capacity()) {
    if (!writable_) send();
    blocks_.emplace_back().reserve(std::max(words, kBlockWords));
  }
  std::vector<Word>& block = blocks_.back();
  block.resize(block.size() + words);
  backlog_ += words * sizeof(Word);
  Word* const message = &block[block.size() - words];
  *message = raw(type) | Word{bytes} << 32;
  return message + 1;
}

void StreamWriter::add(StreamMessage type, std::string_view content) {
  content.copy(reinterpret_cast<char*>(add(type, content.size())), content.size());
}

void StreamWriter::add_events(StreamMessage type, std::span<const Event> events) {
  while (!events.empty()) {
    size_t count = 0;
    size_t words = 0;
    while (count < events.size() && words < kBlockWords / 4)
      words += kEventWords + events[count++].payload_words;
    Word* out = add(type, words * sizeof(Word));
    for (const Event& event : events.first(count)) {
      *out++ = Value(event.time).slot;
      *out++ = Value(event.error).slot;
      *out++ = raw(event.lane) | Word{raw(event.schema)} << 32;
      *out++ =
          static_cast<uint32_t>(event.tid) | Word{event.payload_words} << 32 | Word{raw(event.route)} << 48;
      out = std::copy_n(event.payload, event.payload_words, out);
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
  if (std::exchange(horizon_, batch->horizon) != horizon_)
    add(StreamMessage::kHorizon, {reinterpret_cast<const char*>(&horizon_), sizeof horizon_});
  // A round ends with a batch that has no records, or only markers.
  if (batch->events.size() < kBatchEvents) send();
}

void StreamWriter::list(const std::string& machine, const wire::Listing& listing) {
  add(StreamMessage::kListing, machine + '\0' + wire::encode(wire::Report{listing}));
}

void StreamWriter::send_now(StreamMessage type, std::string_view content) {
  add(type, content);
  send();
}

void StreamWriter::send() {
  while (!blocks_.empty()) {
    const std::span<const std::byte> left = std::as_bytes(std::span(blocks_.front())).subspan(sent_of_first_);
    const ssize_t sent = ::send(socket_.get(), left.data(), left.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    const bool full = sent < 0 && (errno == EAGAIN || errno == EINTR);
    if (full && loop_ != nullptr) {
      if (!writable_) writable_ = loop_->on_writable(socket_.get(), [this] { send(); });
      return;
    }
    pollfd room{socket_.get(), POLLOUT, 0};
    if (full && ::poll(&room, 1, kReaderPatienceMs) != 0) continue;
    if (sent < 0 && loop_ == nullptr) throw Error("its reader stopped reading");
    const size_t done = sent < 0 ? left.size() : static_cast<size_t>(sent);
    backlog_ -= done;
    sent_of_first_ += done;
    if (done < left.size()) continue;
    blocks_.pop_front();
    sent_of_first_ = 0;
  }
  writable_.reset();
}

std::span<const Event> StreamReader::unpack(std::span<const Word> words, bool ordered) {
  events_.clear();
  while (!words.empty()) {
    require(words.size() >= kEventWords);
    const Event event{as_nanos(Ticks{words[0]}),
                      as_nanos(Ticks{words[1]}),
                      words.data() + kEventWords,
                      LaneId{static_cast<uint32_t>(words[2])},
                      SchemaId{static_cast<uint32_t>(words[2] >> 32)},
                      Tid{static_cast<int32_t>(words[3])},
                      static_cast<uint16_t>(words[3] >> 32),
                      Route{static_cast<uint8_t>(words[3] >> 48)}};
    require(raw(event.lane) < catalog().lanes().size() && raw(event.schema) < shapes_.size() &&
            event.route <= Route::kLast && words.size() - kEventWords >= event.payload_words &&
            event.time >= (ordered ? newest_ : -kNever) && event.time <= kNever && event.error >= 0ns);
    const Shape& shape = shapes_[raw(event.schema)];
    size_t needed = shape.fields;
    require(needed <= event.payload_words);
    for (uint64_t mask = shape.tail_mask; mask != 0; mask &= mask - 1) {
      const Word length = event.payload[std::countr_zero(mask)];
      require(length <= kMaxStringBytes);
      needed += words_for(length);
    }
    require(needed == event.payload_words);
    if (ordered) newest_ = event.time;
    events_.push_back(event);
    words = words.subspan(kEventWords + needed);
  }
  return events_;
}

void StreamReader::handle(StreamMessage type, std::span<const Word> words, size_t bytes) {
  const std::string_view content(reinterpret_cast<const char*>(words.data()), bytes);
  switch (type) {
    case StreamMessage::kDefinition:
      for (const Definition& definition : hvt::decode_definitions(content)) {
        out_.define(definition);
        if (const auto* added = std::get_if<SchemaInfo>(&definition))
          shapes_.push_back({added->schema.fields.size(), added->schema.tail_mask()});
      }
      return;
    case StreamMessage::kEvents:
      return out_.write(unpack(words, true));
    case StreamMessage::kSideEvents:
      return out_.write_side(unpack(words, false));
    case StreamMessage::kHorizon:
      require(!words.empty());
      horizon_ = as_nanos(Ticks{words[0]});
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
  const ssize_t got = ::read(socket_.get(), bytes + filled_bytes_, room);
  if (got <= 0) return got < 0 && (errno == EAGAIN || errno == EINTR);
  filled_bytes_ += static_cast<size_t>(got);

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
