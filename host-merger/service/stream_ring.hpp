// Shared memory that carries a stream's records past its socket. The reader makes it and passes it to the
// writer. The socket still orders everything: for each run of records it carries only a place in the ring.
//
//   | header: how far the reader has come | words ............................................ |
//                                                   ^ oldest      ^ written
//
// Positions count words and only grow; a position's place is its remainder by the size. A run never wraps.
// Neither side trusts the other: the size is sealed, the writer reads only the header, which can at worst
// spoil the reader's own stream, and the reader copies each word once before it checks it.
#pragma once

#include <atomic>
#include <optional>
#include <span>

#include "base/handles.hpp"
#include "record/record.hpp"

namespace hvtrace::service {

class StreamRing {
 public:
  static constexpr size_t kHeaderBytes = 4096;
  // 8 MiB, which is about what a busy round brings.
  static constexpr size_t kWords = size_t{1} << 20;

  // Both give nothing on failure, and the stream then does without.
  static std::optional<StreamRing> create();
  static std::optional<StreamRing> attach(const Fd& memory);
  // Only a ring from create() keeps its descriptor.
  int fd() const { return fd_.get(); }

  // For the writer: the position of room for `words`, or nothing if the reader is too far behind.
  std::optional<uint64_t> claim(size_t words);
  // Empty if no run can lie there.
  std::span<Word> at(uint64_t position, uint64_t words) const;
  // For the reader: it has copied all before `position`.
  void release(uint64_t position) { released().store(position, std::memory_order_release); }

 private:
  explicit StreamRing(Mapping memory) : memory_(std::move(memory)) {}
  std::atomic<uint64_t>& released() const { return *reinterpret_cast<std::atomic<uint64_t>*>(memory_.get()); }

  Fd fd_;
  Mapping memory_;
  uint64_t oldest_ = 0;
  uint64_t written_ = 0;
};

}  // namespace hvtrace::service
