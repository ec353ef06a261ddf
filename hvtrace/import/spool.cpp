#include "import/spool.hpp"

#include <zstd.h>

#include <algorithm>
#include <new>

namespace hvtrace::import {
namespace {

// A record is its stamp, its error, its lane and schema, its thread, length and route, and then its payload.
// In the file the stamp is counted from the one before it in the run.
constexpr size_t kHeadWords = 4;
constexpr size_t kFrameWords = 8192;
// next() gives at most this much.
constexpr size_t kPieceRecords = 4096;
constexpr size_t kPieceWords = size_t{1} << 14;

struct FrameHeader {
  uint32_t stored_bytes;
  uint32_t words;
};

size_t payload_words(const Word* record) { return static_cast<uint16_t>(record[3] >> 32); }

}  // namespace

Spool::Spool(size_t buffer_bytes) : buffer_words_(buffer_bytes / sizeof(Word)) {}

void Spool::add(const Staged& record, std::span<const Word> payload) {
  if (words_.size() + kHeadWords + payload.size() > buffer_words_) spill();
  keys_.push_back({record.stamp, words_.size()});
  words_.insert(words_.end(),
                {static_cast<Word>(record.stamp), Value(record.error).slot,
                 raw(record.lane) | Word{raw(record.schema)} << 32,
                 static_cast<uint32_t>(record.tid) | payload.size() << 32 | Word{raw(record.route)} << 48});
  words_.insert(words_.end(), payload.begin(), payload.end());
}

void Spool::write_frame(std::vector<Word>& frame) {
  if (!packer_) packer_.reset(ZSTD_createCCtx(), ZSTD_freeCCtx);
  if (!packer_) throw std::bad_alloc();
  const size_t bytes = frame.size() * sizeof(Word);
  stored_.resize(sizeof(FrameHeader) + ZSTD_compressBound(bytes));
  const size_t packed = ZSTD_compressCCtx(packer_.get(), stored_.data() + sizeof(FrameHeader),
                                          stored_.size() - sizeof(FrameHeader), frame.data(), bytes, 1);
  if (ZSTD_isError(packed) != 0) throw std::bad_alloc();
  const FrameHeader header{static_cast<uint32_t>(packed), static_cast<uint32_t>(frame.size())};
  std::memcpy(stored_.data(), &header, sizeof header);
  file_.append({stored_.data(), sizeof header + packed});
  frame.clear();
}

void Spool::spill() {
  if (keys_.empty()) return;
  const auto earlier = [](const Key& a, const Key& b) { return a.stamp < b.stamp; };
  if (!std::is_sorted(keys_.begin(), keys_.end(), earlier))
    std::stable_sort(keys_.begin(), keys_.end(), earlier);
  if (runs_.empty() || keys_.front().stamp < runs_.back().last) runs_.push_back({file_.size()});
  Run& run = runs_.back();
  std::vector<Word> frame;
  for (const Key& key : keys_) {
    const Word* record = &words_[key.start];
    frame.push_back(record[0] - static_cast<Word>(std::exchange(run.last, key.stamp)));
    frame.insert(frame.end(), record + 1, record + kHeadWords + payload_words(record));
    if (frame.size() >= kFrameWords || &key == &keys_.back()) write_frame(frame);
  }
  run.end = file_.size();
  words_.clear();
  keys_.clear();
}

void Spool::seal() {
  spill();
  words_ = std::vector<Word>();
  keys_ = std::vector<Key>();
  packer_.reset();
  unpacker_.reset(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!unpacker_) throw std::bad_alloc();
}

bool Spool::advance(Reader& reader) {
  if (reader.next == reader.frame.size()) {
    if (reader.offset == reader.end) return false;
    FrameHeader header{};
    file_.read(reader.offset, &header, sizeof header);
    stored_.resize(header.stored_bytes);
    file_.read(reader.offset, stored_.data(), stored_.size());
    reader.frame.resize(header.words);
    const size_t bytes = header.words * sizeof(Word);
    if (ZSTD_decompressDCtx(unpacker_.get(), reader.frame.data(), bytes, stored_.data(), stored_.size()) !=
        bytes)
      file_.fail();
    reader.next = 0;
  }
  const Word* record = &reader.frame[reader.next];
  reader.entry = {{static_cast<Stamp>(static_cast<Word>(reader.entry.record.stamp) + record[0]),
                   static_cast<LaneId>(static_cast<uint32_t>(record[2])),
                   static_cast<SchemaId>(record[2] >> 32), static_cast<Tid>(static_cast<int32_t>(record[3])),
                   as_nanos(Ticks{record[1]}), static_cast<Route>(record[3] >> 48)},
                  {record + kHeadWords, payload_words(record)}};
  reader.next += kHeadWords + payload_words(record);
  return true;
}

void Spool::rewind() {
  readers_.clear();
  waiting_.clear();
  current_.reset();
  readers_.reserve(runs_.size());
  for (const Run& run : runs_) {
    Reader& reader = readers_.emplace_back(Reader{run.begin, run.end});
    if (advance(reader)) waiting_.emplace_back(reader.entry.record.stamp, readers_.size() - 1);
  }
  std::make_heap(waiting_.begin(), waiting_.end(), std::greater());
}

const Spool::Entry* Spool::next_entry() {
  if (current_ && advance(readers_[*current_])) {
    const std::pair key{readers_[*current_].entry.record.stamp, *current_};
    if (waiting_.empty() || key < waiting_.front()) return &readers_[*current_].entry;
    waiting_.push_back(key);
    std::push_heap(waiting_.begin(), waiting_.end(), std::greater());
  }
  current_.reset();
  if (waiting_.empty()) return nullptr;
  std::pop_heap(waiting_.begin(), waiting_.end(), std::greater());
  const size_t earliest = waiting_.back().second;
  waiting_.pop_back();
  current_ = earliest;
  return &readers_[earliest].entry;
}

std::span<const Event> Spool::next() {
  piece_.clear();
  while (piece_.size() < kPieceRecords && piece_.words() < kPieceWords) {
    const Entry* entry = next_entry();
    if (entry == nullptr) break;
    const auto& [record, payload] = *entry;
    piece_.push({Nanos{raw(record.stamp)}, record.error, payload.data(), record.lane, record.schema,
                 record.tid, static_cast<uint16_t>(payload.size()), record.route});
  }
  if (piece_.empty()) piece_ = {};
  return piece_.events();
}

}  // namespace hvtrace::import
