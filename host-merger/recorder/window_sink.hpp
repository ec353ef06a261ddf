// Gives all machines of a session one window of time, however long each takes to start and to stop.
#pragma once

#include <deque>
#include <map>

#include "record/batch_builder.hpp"

namespace hvtrace {

// Records outside the window count as evicted. Deferred ones from before it stay, since they are a boot or
// long device work. Markers stay too, at the window's edge, so that every loss keeps its own.
//
//   hold() ─► batches wait ─► open() ─► batches pass ─► close() ─► finish(), and perhaps hold() again
class WindowSink final : public Sink {
 public:
  explicit WindowSink(Sink& next) : out_(next) {}

  // Batches wait until it is known where the window opens. Past `bytes`, the oldest give up their records.
  void hold(size_t bytes);
  size_t held_bytes() const { return thinned_bytes_ + whole_bytes_; }
  // From when it still has every record. It is -kNever while it has all.
  Nanos held_since() const { return from_; }
  // With -kNever, the trace keeps the start that it had.
  void open(Nanos from);
  // The earliest of several calls holds.
  void close(Nanos until) { until_ = std::min(until_, until); }

  void write(const SharedBatch& batch) override;
  void flush() override;
  void finish() override;

 private:
  struct Cut {
    uint64_t records = 0;
    uint64_t late = 0;
    uint64_t deferred = 0;
  };
  using Cuts = std::map<SourceId, Cut>;
  // A batch, and what has been taken out of it.
  struct Piece {
    SharedBatch batch;
    Cuts cuts{};
  };

  bool is_outside(const Event& event) const;
  void trim(Piece& piece) const;
  void pass(Piece piece);
  bool amend(Definition& definition) const;

  BatchBuilder out_;
  Nanos from_ = -kNever;
  Nanos until_ = kNever;
  Cuts cuts_;  // From the batches that have been passed on.
  bool holding_ = false;
  size_t most_bytes_ = 0;
  std::deque<Piece> held_;
  size_t thinned_ = 0;  // How many of them, from the oldest, have given up their records.
  size_t thinned_bytes_ = 0;
  size_t whole_bytes_ = 0;
};

}  // namespace hvtrace
