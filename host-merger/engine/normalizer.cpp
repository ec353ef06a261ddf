#include "engine/normalizer.hpp"

namespace hvtrace {
namespace {

// A record cannot be newer than its arrival. This much is forgiven, for clocks that differ between CPUs.
constexpr Nanos kFutureTolerance = 1ms;

// Uses the knowledge that the reading was made before `arrival`.
Estimate no_later_than(Estimate estimate, Nanos arrival) {
  const Nanos limit = std::max(arrival, estimate.earliest);
  return {std::min(estimate.time, limit), estimate.earliest, std::min(estimate.latest, limit)};
}

Estimate widened(Estimate estimate, Nanos error) {
  return {estimate.time, std::max(estimate.earliest - error, -kNever),
          std::min(estimate.latest + error, kNever)};
}

// Whether each of a run's readings, on the host's clock, can stand as its time.
bool needs_no_change(const Run& run, const LaneState& lane, Nanos horizon) {
  return run.simple && !run.events.empty() && run.oldest >= lane.last_ticks &&
         run.newest <= as_ticks(std::max(run.arrival, 0ns)) &&
         as_nanos(run.oldest) >= std::max(lane.last_time, horizon);
}

// Converts the events from `event` on that lie in `piece`, and returns the first that does not.
[[gnu::noinline]] Event* convert_piece(const ClockMap::Piece piece, Event* event, Event* end, const Run& run,
                                       ErrorTally& tally) {
  ErrorTally::Series errors(tally);
  const Nanos own_error = run.error;
  const Nanos arrival = run.arrival;
  for (; event != end && as_ticks(event->time) < piece.end(); ++event) {
    const auto [time, earliest, latest] = piece.convert(as_ticks(event->time));
    event->time = time;
    event->error =
        errors.add(std::max(time - earliest + own_error, std::min(latest + own_error, arrival) - time));
  }
  return event;
}

// The quick way for most runs on a measured clock, with the same results as Normalizer::normalize_with. It
// goes on as long as no record needs a repair, and returns how many it has converted.
size_t convert_in_pieces(const ClockMap& map, Run& run, LaneState& lane, ErrorTally& errors, Nanos horizon) {
  if (!run.simple || run.has_spans || run.events.empty() || run.oldest < lane.last_ticks) return 0;
  Event* const first = run.events.data();
  Event* const end = first + run.events.size();
  Event* event = first;
  while (event != end) {
    const Ticks reading = as_ticks(event->time);
    const std::optional<ClockMap::Piece> piece = map.piece_at(reading);
    if (!piece || piece->convert(reading).time < std::max(lane.last_time, horizon)) break;
    const Estimate last = piece->convert(std::min(run.newest, Ticks{raw(piece->end()) - 1}));
    if (std::max(last.time, last.earliest) > run.arrival) break;
    event = convert_piece(*piece, event, end, run, errors);
    lane.last_time = event[-1].time;
  }
  if (event != first) lane.last_ticks = event == end ? run.newest : Ticks{*run.record_of(event[-1])};
  return static_cast<size_t>(event - first);
}

}  // namespace

template <class Convert>
void Normalizer::normalize_with(Convert convert, SourceState& source, LaneState& lane, Run& run,
                                Nanos horizon, size_t done) {
  Ledger& ledger = source.status.ledger;
  const auto place = [&](Word ticks) {
    return no_later_than(widened(convert(Ticks{ticks}), run.error), run.arrival);
  };
  size_t kept = done;
  uint64_t late = 0;
  Nanos newest_late = -kNever;

  for (Event& event : std::span(run.events).subspan(done)) {
    Word* const record = run.record_of(event);
    Word* const slots = record + kHeaderWords;
    const Shape& shape = source.shapes[raw(RecordHeader::unpack(record[1]).schema)];
    const Ticks ticks{record[0]};
    Estimate start = place(record[0]);
    Estimate end = shape.span ? place(record[0] + slots[0]) : start;
    if (end.earliest > run.arrival + kFutureTolerance) {
      ++ledger.malformed;
      continue;
    }

    if (event.route == Route::kOrdered) {
      if (ticks < lane.last_ticks) {
        markers_.add(Marker::kRetrograde, lane.id, std::max(lane.last_time, horizon), 0ns, {1, start.time});
      }
      lane.last_ticks = std::max(lane.last_ticks, ticks);
      start.time = std::max(start.time, lane.last_time);
      // A source that kept its promise is behind the horizon only by the error of a guess.
      if (start.time < horizon && start.latest >= horizon && source.standing == Standing::kInStep) {
        start.time = horizon;
      }
      lane.last_time = start.time;
      if (start.time < horizon) event.route = Route::kLate;
    }
    end.time = std::max(end.time, start.time);
    const Nanos error = std::max(start.error(), end.error());
    event.time = start.time;
    event.error = source.errors.add(error);
    if (shape.span) slots[0] = Value(end.time - start.time).slot;
    for (uint64_t mask = shape.time_mask; mask != 0; mask &= mask - 1) {
      Word& slot = slots[std::countr_zero(mask)];
      if (slot != 0) slot = Value(place(slot).time).slot;
    }

    if (event.route == Route::kOrdered) {
      if (&run.events[kept] != &event) run.events[kept] = event;
      ++kept;
    } else if (event.route == Route::kDeferred) {
      ++ledger.deferred;
      side_.push_back(event);
    } else {
      ++late;
      newest_late = event.time;
      if (!drop_late_) side_.push_back(event);
    }
  }
  run.events.resize(kept);

  if (late > 0) markers_.add(Marker::kLate, lane.id, horizon, 0ns, {late, newest_late});
  ledger.late += late;
  if (drop_late_) ledger.dropped_late += late;
  if (!side_.empty()) sink_.write_side(side_);
  ledger.written += side_.size();
}

void Normalizer::mark_loss(const LaneState& lane, const Run& run, Nanos horizon) {
  const std::array<Value, 2> loss{run.lost, "buffer full"};
  if (run.events.empty() && !side_.empty() && side_.back().route == Route::kDeferred) {
    // The gap is where the deferred records end, behind the horizon.
    EventBuffer marker;
    marker.push({side_.back().time, side_.back().error, nullptr, lane.id, SchemaId{raw(Marker::kLost)},
                 kNoTid, 0, Route::kDeferred},
                loss);
    sink_.write_side(marker.events());
  } else {
    markers_.add(Marker::kLost, lane.id, std::max(lane.last_time, horizon), 0ns, {loss[0], loss[1]});
  }
}

void Normalizer::normalize(SourceState& source, LaneState& lane, Run& run, Nanos horizon) {
  side_.clear();
  if (source.clock == kHostClock && needs_no_change(run, lane, horizon)) {
    lane.last_time = run.events.back().time;
    lane.last_ticks = as_ticks(lane.last_time);
    source.errors.add(run.error, run.events.size());
  } else if (source.clock == kHostClock) {
    const auto same = [](Ticks ticks) {
      return Estimate::exactly(as_nanos(std::min(ticks, as_ticks(kNever))));
    };
    normalize_with(same, source, lane, run, horizon);
  } else if (clocks_.calibrated(source.clock)) {
    const ClockTree::Node& clock = clocks_.node(source.clock);
    const size_t done =
        clock.parent == nullptr ? convert_in_pieces(clock.map, run, lane, source.errors, horizon) : 0;
    normalize_with([&](Ticks ticks) { return clock.to_host(ticks); }, source, lane, run, horizon, done);
  } else {
    // With no sample at all, the run's arrival is the only evidence.
    ClockMap guess(source.info.clock);
    const ClockSample arrival{.reading = run.newest, .after = run.arrival};
    guess.add_round({&arrival, 1});
    normalize_with([&](Ticks ticks) { return guess.convert(ticks); }, source, lane, run, horizon);
  }
  if (run.lost > 0) mark_loss(lane, run, horizon);
}

}  // namespace hvtrace
