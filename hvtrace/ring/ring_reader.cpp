#include "ring/ring_reader.hpp"

#include <algorithm>

namespace hvtrace {

// Copies about a chunk's worth, up to a record boundary.
Chunk RingReader::take(RingPosition published) {
  const size_t left = waiting(published);
  const size_t start = position_.words & (ring_.size() - 1);
  const size_t first_record = RecordHeader::unpack(ring_[(start + 1) & (ring_.size() - 1)]).words;
  const size_t size = std::min(left, std::max(kChunkWords, first_record));
  const size_t before_wrap = std::min(size, ring_.size() - start);
  Chunk chunk;
  chunk.words.reserve(size);
  chunk.words.assign(&ring_[start], &ring_[start] + before_wrap);
  chunk.words.insert(chunk.words.end(), ring_.data(), ring_.data() + (size - before_wrap));

  size_t end = 0;
  while (size - end >= kHeaderWords) {
    const RecordHeader header = RecordHeader::unpack(chunk.words[end + 1]);
    if (header.words < kHeaderWords || header.words > size - end) break;
    if (!header.deferred) last_ticks_ = Ticks{chunk.words[end]};
    end += header.words;
    ++chunk.count;
  }
  chunk.words.resize(end);

  // The last chunk answers for the writer's own count. After garbage, which has no boundaries, so does an
  // empty one: the merger counts what is missing as malformed.
  const uint32_t records_left = published.records - position_.records;
  if (end == left || end == 0 || chunk.count > records_left) {
    chunk.count = records_left;
    position_ = published;
  } else {
    position_.words += static_cast<uint32_t>(end);
    position_.records += static_cast<uint32_t>(chunk.count);
  }
  control_->consumed.store(position_, std::memory_order_release);
  return chunk;
}

bool RingReader::drain(std::vector<Chunk>& chunks) {
  const RingPosition published = control_->published.load(std::memory_order_acquire);
  if (waiting(published) > ring_.size()) return false;
  const size_t before = chunks.size();
  while (waiting(published) > 0) chunks.push_back(take(published));

  // The ring was full when these were dropped, so they belong after what it held.
  const uint64_t dropped = control_->dropped.load(std::memory_order_relaxed);
  if (dropped == dropped_) return true;
  if (chunks.size() == before) chunks.emplace_back();
  chunks.back().lost = dropped - std::exchange(dropped_, dropped);
  control_->dropped_reported.store(dropped, std::memory_order_relaxed);
  return true;
}

}  // namespace hvtrace
