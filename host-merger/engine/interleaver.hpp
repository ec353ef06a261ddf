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
  struct Piece {
    std::span<const Event> events;
    Owner array{};     // Keeps the events alive,
    Owner payloads{};  // and this their payloads,
    size_t bytes = 0;  // of whose memory this is their share.
  };

  // Starts the next input. Its pieces are added in order.
  void add_input() { inputs_.push_back({.next_piece = pieces_.size(), .end_piece = pieces_.size()}); }
  void add_piece(Piece piece) {
    if (piece.events.empty()) return;
    pieces_.push_back(std::move(piece));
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

  void send(std::shared_ptr<EventArray> array, size_t count, BatchBuilder& out);
  void send_only_input(BatchBuilder& out);
  void load_piece(Input& input) const;
  void step(Input& input) const;
  void drain_from(Nanos base, BatchBuilder& out);

  std::vector<Input> inputs_;
  std::vector<Piece> pieces_;
  std::vector<uint64_t> tree_;
  // A merged batch keeps the payloads of all pieces that overlap it in time.
  std::vector<const Piece*> unreached_;  // The earliest is last.
  std::vector<const Piece*> reached_;
  size_t unsent_events_ = 0;
  size_t unsent_bytes_ = 0;
};

}  // namespace hvtrace
