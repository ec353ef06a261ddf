// Passes on the events for which a condition holds.
#pragma once

#include "model/slices.hpp"
#include "query/expression.hpp"
#include "query/kept_tally.hpp"

namespace hvtrace::query {

// Judges a stream of events. A begin and its end pass or fail together, unless the condition asks for `kind`
// or `ts`, in which they differ. Where only the end can decide, as for `dur > 5ms`, the begin is held until
// then.
class Judge {
 public:
  struct Verdict {
    bool passes = false;
    // The held begin that passes with this end, which is valid until the next call, and how many begins came
    // before it.
    std::optional<Event> begin{};
    uint64_t begins_before = 0;
  };

  Judge(Expression condition, const Catalog& catalog, size_t max_depth = kRecordingDepth);

  // Call it for every event, in the stream's order.
  Verdict judge(const Event& event);
  // Whether some verdict on this trace may have to wait for an end.
  bool waits_for_ends() const;
  // The slices whose halves were judged apart, for the limits of the tracker.
  uint64_t turned_away() const { return open_.turned_away(); }
  // Visits the begin of each slice that is open, with how many begins came before it.
  template <class Visit>
  void for_each_open(Visit visit) const {
    open_.for_each_open([&](const auto& slice) { visit(slice.note.begin.get(), slice.note.begins_before); });
  }

 private:
  struct Note {
    size_t heap_bytes() const { return begin.heap_bytes(); }

    OwnedEvent begin;
    bool passed = false;
    uint64_t begins_before = 0;
  };

  Expression condition_;
  const Catalog& catalog_;
  bool halves_differ_;
  bool needs_duration_;
  SliceTracker<Note> open_;
  uint64_t begins_ = 0;
};

// A begin that had to wait for its end takes the side path, as a deferred record. The ledgers that it passes
// on still balance.
class WhereSink final : public Sink {
 public:
  // Markers explain gaps, so they pass unless `filter_markers`.
  WhereSink(Expression condition, bool filter_markers, Sink& next)
      : judge_(std::move(condition), catalog_, kAnyDepth), filter_markers_(filter_markers), out_(next) {}

  // A stream that can be read twice needs no side path. Play it first to a WhereSink that only looks for the
  // begins which pass with their ends, then give those to a second one, which passes them on in their places.
  void only_find_passing_begins() { first_pass_ = true; }
  std::vector<bool> take_passing_begins() { return std::move(passing_begins_); }
  void set_passing_begins(std::vector<bool> begins) { passing_begins_ = std::move(begins); }

  uint64_t turned_away() const { return judge_.turned_away(); }

  void write(const SharedBatch& batch) override;
  void flush() override { out_.flush(); }
  void finish() override { out_.finish(); }

 private:
  std::span<const Event> choose(std::span<const Event> events);
  bool known_to_pass(uint64_t begin) const {
    return begin < passing_begins_.size() && passing_begins_[begin];
  }
  void release(Event begin, uint64_t begins_before);

  Catalog catalog_;
  Judge judge_;
  bool filter_markers_;
  BatchBuilder out_;
  KeptTally kept_;
  std::vector<Event> chosen_;
  bool first_pass_ = false;
  std::vector<bool> passing_begins_;  // A bit for each begin: whether it passes with its end.
  uint64_t begins_ = 0;
};

}  // namespace hvtrace::query
