// Merges sorted sequences of events.
#pragma once

#include <span>
#include <vector>

#include "record/batch_builder.hpp"

namespace hvtrace {

// A loser tree. A node holds one word, the time (from the earliest of this pass) above the input's number,
// so a match is a min and a max with no branch, and equal times go to the input that was added first.
class Interleaver {
 public:
  // Starts the next input. Its pieces are in order, and stay valid until drain() returns.
  void add_input() { inputs_.push_back({.next_piece = pieces_.size(), .end_piece = pieces_.size()}); }
  // `payloads` keeps the events' payloads alive, and `bytes` is their share of its memory.
  void add_piece(std::span<const Event> events, Owner payloads, size_t bytes) {
    if (events.empty()) return;
    pieces_.push_back(events);
    unreached_.push_back({events.front().time, events.back().time, std::move(payloads)});
    unsent_events_ += events.size();
    unsent_bytes_ += bytes;
    ++inputs_.back().end_piece;
  }

  // Sends every event, and forgets the inputs.
  void drain(BatchBuilder& out);

 private:
  struct Input {
    const Event* head = nullptr;  // The one in the tree.
    const Event* next = nullptr;  // The one after it, whose key is ready before the head wins.
    uint64_t next_key = 0;
    const Event* end = nullptr;  // Of the piece that `next` is in.
    size_t next_piece;
    size_t end_piece;
  };

  // The owner of a piece's payloads. A batch keeps those of all pieces that overlap it in time.
  struct Payloads {
    Nanos first;
    Nanos last;
    Owner owner;
  };

  void send(std::shared_ptr<EventArray> array, size_t count, BatchBuilder& out);
  void copy_only_input(BatchBuilder& out);
  void load_piece(Input& input) const;
  void step(Input& input) const;
  void drain_from(Nanos base, BatchBuilder& out);

  std::vector<Input> inputs_;
  std::vector<std::span<const Event>> pieces_;
  std::vector<uint64_t> tree_;
  std::vector<Payloads> unreached_;  // During drain(), the earliest is last.
  std::vector<Payloads> reached_;
  size_t unsent_events_ = 0;
  size_t unsent_bytes_ = 0;
};

}  // namespace hvtrace
