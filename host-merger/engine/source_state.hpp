// What the merge engine holds for each source and lane.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "engine/clock_tree.hpp"
#include "engine/error_tally.hpp"
#include "engine/run.hpp"
#include "record/definitions.hpp"

namespace hvtrace {

// A run whose events have their times. Its memory is shared with the batches that point into it.
struct ReadyRun {
  explicit ReadyRun(Run&& run)
      : words(std::make_shared<const ChunkWords>(std::move(run.words))),
        array(std::make_shared<const UninitializedVector<Event>>(std::move(run.events))),
        events(*array),
        bytes(run.bytes) {}

  std::shared_ptr<const ChunkWords> words;
  std::shared_ptr<const UninitializedVector<Event>> array;
  std::span<const Event> events;  // All of the array.
  size_t next = 0;                // The first event that the sink has not been sent.
  size_t bytes;                   // Its share of the memory budget.
};

// Runs go from `waiting` (for clock samples) to `ready` (for the horizon) to the sink.
struct LaneState {
  LaneId id{};
  std::list<Run> waiting{};
  std::list<ReadyRun> ready{};
  // Of the last record that was not deferred.
  Ticks last_ticks{};
  Nanos last_time = -kNever;
};

enum class Standing : uint8_t {
  kInStep,      // The horizon has never been past its watermark.
  kPassedOver,  // The horizon does not wait for it.
  kCatchingUp,  // The horizon waits for it again, but is still ahead of its watermark.
};

struct Watermark {
  ClockId clock;
  Ticks ticks;
};

struct SourceState {
  SourceInfo info;
  ClockId clock{};
  std::vector<Shape> shapes{};     // By LocalSchemaId.
  std::vector<LaneState> lanes{};  // The first is for markers.
  size_t record_bytes = 0;         // Its shares of the two budgets.
  size_t shape_bytes = 0;

  std::optional<Watermark> watermark{};
  Nanos promised{};  // The latest that a watermark has come to on the host's clock.
  Nanos holds_at{};  // `promised`, or earlier if a run still waits for clock samples.
  Nanos joined{};
  Nanos ended_at = kNever;
  Nanos passed_over_at{};  // `holds_at` at that moment.
  Standing standing = Standing::kInStep;

  std::string clock_method = "measured";
  SourceStatus status{};
  SourceStatus reported{};
  ErrorTally errors{};

  bool ended() const { return ended_at != kNever; }
};

}  // namespace hvtrace
