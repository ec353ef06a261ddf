// Merges sorted sequences of events.
#pragma once

#include <span>
#include <vector>

#include "record/sink.hpp"

namespace hvtrace {

// A loser tree. A node holds one word, the time (from the earliest of this pass) above the input's number,
// so a match is a min and a max with no branch, and equal times go to the input that was added first.
class Interleaver {
 public:
  // Starts the next input. Its pieces are in order, and stay valid until drain() returns.
  void add_input() { inputs_.push_back({.next_piece = pieces_.size(), .end_piece = pieces_.size()}); }
  void add_piece(std::span<const Event> events) {
    if (events.empty()) return;
    pieces_.push_back(events);
    ++inputs_.back().end_piece;
  }

  // Hands every event to the sink, and forgets the inputs.
  void drain(Sink& sink);

 private:
  struct Input {
    const Event* head = nullptr;  // The one in the tree.
    const Event* next = nullptr;  // The one after it, whose key is ready before the head wins.
    uint64_t next_key = 0;
    const Event* end = nullptr;  // Of the piece that `next` is in.
    size_t next_piece;
    size_t end_piece;
  };

  void load_piece(Input& input) const;
  void step(Input& input) const;
  void drain_from(Nanos base, Sink& sink);

  std::vector<Input> inputs_;
  std::vector<std::span<const Event>> pieces_;
  std::vector<uint64_t> tree_;
  std::vector<Event> batch_;
};

}  // namespace hvtrace
