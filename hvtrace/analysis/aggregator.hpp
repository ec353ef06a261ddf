// Aggregates a stream of events, by groups.
#pragma once

#include <unordered_map>

#include "analysis/measure.hpp"
#include "model/slices.hpp"
#include "record/sink.hpp"

namespace hvtrace::analysis {

struct Grouping {
  std::string text;  // As written.
  query::Expression value;
};

// Values parted by commas. Throws UsageError, which names the column.
std::vector<Grouping> parse_groupings(std::string_view text);

struct Aggregation {
  std::vector<Measure> measures;
  std::vector<Grouping> by{};
  std::optional<query::Expression> where{};
};

// A begin and its end count as one record, which has a `dur` and the arguments of both.
class Aggregator final : public Consumer {
 public:
  static constexpr size_t kMaxGroups = 250'000;

  struct Key {
    query::Datum::Type type;  // A number with a name is text.
    std::string text;
  };
  struct Group {
    std::vector<Key> keys;
    std::vector<Accumulator> accumulators;  // One for each measure.
  };

  explicit Aggregator(Aggregation aggregation) : aggregation_(std::move(aggregation)) {
    open_.on_unpaired = [this](const auto& slice) { add(slice.note.get()); };
  }

  // Throws Error past kMaxGroups.
  void consume(std::span<const Event> events) override;
  void finish() override;

  // With no grouping, makes sure that there is the one group.
  void end_period();
  // Forgets the values so far. A slice that is open counts when it ends.
  void begin_period();

  const Aggregation& aggregation() const { return aggregation_; }
  // Those that have a value, the largest of the first measure first. With no grouping, always one.
  std::vector<const Group*> groups() const;
  // Slices that are counted with no `dur`, for the limits of the tracker.
  uint64_t turned_away() const { return open_.turned_away(); }

 private:
  void add(const Event& event, const Event* end = nullptr);
  Group& group_of(const query::Subject& subject);

  Aggregation aggregation_;
  SliceTracker<OwnedEvent> open_{catalog(), kAnyDepth};
  std::unordered_map<std::string, Group> groups_;
  SampleBudget budget_;
  std::string key_;
};

}  // namespace hvtrace::analysis
