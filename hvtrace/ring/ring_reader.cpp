#include "ring/ring_reader.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace hvtrace {
namespace {

size_t length_of(const Word* record) { return RecordHeader::unpack(record[1]).words; }

// Cuts the words after the last whole record, and counts the records.
void trim(Chunk& chunk) {
  const Word* const words = chunk.words.data();
  const size_t size = chunk.words.size();
  size_t end = 0;
  uint64_t count = 0;
  while (size - end >= kHeaderWords) {
    const Word header = words[end + 1];
    const size_t length = length_of(words + end);
    if (length < kHeaderWords || length > size - end) break;
    // Like records come in runs, and there the next place need not wait for a load.
    do {
      end += length;
      ++count;
    } while (length <= size - end && words[end + 1] == header);
  }
  chunk.words.resize(end);
  chunk.count = count;
}

}  // namespace

void RingReader::look() {
  const RingPosition published = control().published.load(std::memory_order_acquire);
  const uint64_t dropped = control().dropped.load(std::memory_order_relaxed);
  if (words_before(published) > ring_words()) throw ProtocolError("a ring's position is impossible");
  if (dropped < dropped_seen_) throw ProtocolError("a count of dropped records went down");
  seen_ = published;
  dropped_seen_ = dropped;
}

void RingReader::copy_records(Chunk& chunk) const {
  const auto copy = [&](size_t words) {
    chunk.words.resize(std::min<size_t>(words, words_before(seen_)));
    arena_->read_ring(lane_, position_.words, chunk.words);
  };
  copy(kChunkWords);
  if (chunk.words.size() == kChunkWords && length_of(chunk.words.data()) > kChunkWords)
    copy(length_of(chunk.words.data()));
  trim(chunk);
  if (chunk.count == 0) throw ProtocolError("a ring holds garbage with no record boundary");
}

Chunk RingReader::take() {
  Chunk chunk;
  if (words_before(seen_) > 0) {
    copy_records(chunk);
    const uint32_t records_left = seen_.records - position_.records;
    position_.words += static_cast<uint32_t>(chunk.words.size());
    // The last chunk answers for the writer's own count. The merger counts what is missing as malformed.
    if (words_before(seen_) == 0 || chunk.count > records_left) chunk.count = records_left;
    position_.records += static_cast<uint32_t>(chunk.count);
    records_ += chunk.count;
    control().consumed.store(position_, std::memory_order_release);
  }
  // The ring was full when these were dropped, so they belong after what it held.
  if (words_before(seen_) == 0) chunk.lost = dropped_seen_ - std::exchange(dropped_, dropped_seen_);
  return chunk;
}

uint64_t RingReader::skip() {
  const uint32_t records = seen_.records - std::exchange(position_, seen_).records;
  records_ += records;
  return records + (dropped_seen_ - std::exchange(dropped_, dropped_seen_));
}

uint64_t RingReader::missing() const {
  const auto expected = static_cast<uint64_t>(std::max<int64_t>(control().expected, 0));
  return expected - std::min(expected, records_ + dropped_);
}

}  // namespace hvtrace
