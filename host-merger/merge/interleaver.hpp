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
  void add_input() { inputs_.push_back({nullptr, nullptr, pieces_.size(), pieces_.size()}); }
  void add_piece(std::span<const Event> events) {
    if (events.empty()) return;
    pieces_.push_back(events);
    ++inputs_.back().end_piece;
  }

  // Hands every event to the sink, and forgets the inputs.
  void drain(Sink& sink);

 private:
  struct Input {
    const Event* next;
    const Event* end;
    size_t next_piece;
    size_t end_piece;
  };

  void load_piece(Input& input) const;
  void drain_from(Nanos base, Sink& sink);

  std::vector<Input> inputs_;
  std::vector<std::span<const Event>> pieces_;
  std::vector<uint64_t> tree_;
  std::vector<Event> batch_;
};

}  // namespace hvtrace
