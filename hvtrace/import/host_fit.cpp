#include "import/host_fit.hpp"

#include "base/text.hpp"

namespace hvtrace::import {
namespace {

// Two readings of one machine's wall clock less its continuous clock differ by far less.
constexpr Nanos kSameBoot = 1ms;

// The other's clock less the stage's, by their wall clocks.
std::optional<Nanos> wall_offset_between(const Stage& stage, const Stage& other) {
  if (!stage.clock.wall_clock || !other.clock.wall_clock) return std::nullopt;
  return std::clamp(*stage.clock.wall_clock, -kNever, kNever) -
         std::clamp(*other.clock.wall_clock, -kNever, kNever);
}

std::optional<Aligned> fit_same_host(Stage& stage, const Aligned& other) {
  const std::optional<Nanos> offset = wall_offset_between(stage, *other.stage);
  if (!other.stage->is_read_in_place() || stage.machines.front().name != other.stage->machines.front().name ||
      other.stage->options().placed() || !offset || abs(*offset) > kSameBoot)
    return std::nullopt;
  Aligned aligned{&stage, other.map, other.is_reference ? "wall clock" : other.method};
  aligned.map.shift(*offset);
  return aligned;
}

// One migration's word on the other's clock less the stage's, at a time on the stage's.
struct Tie {
  Nanos time;
  Move::Range sure;
  Move::Range likely;
};

std::vector<Tie> ties_between(const Stage& stage, const Stage& other, std::span<const Move> moves) {
  const auto reversed = [](const Move::Range& range) { return Move::Range{-range.most, -range.least}; };
  std::vector<Tie> ties;
  for (const Move& move : moves) {
    if (!move.offset) continue;
    if (move.destination == &stage && move.source == &other)
      ties.push_back({move.in.ended, *move.offset, move.likely});
    if (move.source == &stage && move.destination == &other)
      ties.push_back({move.out.ended, reversed(*move.offset), reversed(move.likely)});
  }
  return ties;
}

// Wall clocks are mostly far better than a migration, so they give the guess if they agree with all of them.
Nanos likeliest_offset(const Stage& stage, const Stage& other, const std::vector<Tie>& ties) {
  Move::Range likely = ties.front().likely;
  for (const Tie& tie : ties) {
    const Move::Range both{std::max(likely.least, tie.likely.least), std::min(likely.most, tie.likely.most)};
    if (both.least <= both.most) likely = both;
  }
  const Nanos middle = likely.least + (likely.most - likely.least) / 2;
  const std::optional<Nanos> by_wall = wall_offset_between(stage, other);
  if (!by_wall) return middle;
  if (*by_wall >= ties.front().sure.least && *by_wall <= ties.front().sure.most)
    return std::clamp(*by_wall, likely.least, likely.most);
  stage.warn("its wall clock is about " +
             format_duration(abs(std::clamp(*by_wall, -kNever, kNever) - middle)) + " off that of '" +
             other.options().path + "'; it is placed by the VM that migrated between them");
  return middle;
}

}  // namespace

std::optional<Aligned> fit_host(Stage& stage, const Aligned& other, std::span<const Move> moves) {
  if (!stage.is_read_in_place() || stage.machines.empty() || other.stage->machines.empty())
    return std::nullopt;
  const std::vector<Tie> ties = ties_between(stage, *other.stage, moves);
  if (ties.empty()) return fit_same_host(stage, other);
  const Nanos offset = likeliest_offset(stage, *other.stage, ties);
  const auto on_trace = [&](Nanos on_other) { return other.map.time_of(Stamp{on_other.count()}); };
  TimeMap map({Stamp{ties.front().time.count()}, on_trace(ties.front().time + offset)}, Rate{});
  std::vector<Bracket> evidence;
  for (const Tie& tie : ties) {
    const Nanos time = map.time_of(Stamp{tie.time.count()});
    const Nanos inherited = other.map.error_at(time);
    if (is_unknown(inherited)) continue;
    evidence.push_back({time, on_trace(tie.time + tie.sure.least) - inherited,
                        on_trace(tie.time + tie.sure.most) + inherited});
  }
  evidence.empty() ? map.leave_unbounded() : map.bound_by(evidence, kDefaultMaxDriftPpm);
  return Aligned{&stage, std::move(map), "migration"};
}

void bound_by_wall_clocks(TimeMap& map, const Stage& stage, const Stage& reference) {
  const Nanos own = stage.clock.wall_clock_error;
  const Nanos theirs = reference.clock.wall_clock_error;
  if (is_unknown(own) || is_unknown(theirs) || !stage.clock.start || !reference.clock.start) {
    stage.warn("only its wall clock places it beside '" + reference.options().path +
               "', and how well those two clocks agree is unknown, so its times have no bound; for one, give "
               "--sync or --match");
    return map.leave_unbounded();
  }
  // Each error was read at the start of its own trace.
  const Nanos start = map.time_of(*stage.clock.start);
  const Nanos apart = abs(start - Nanos{raw(*reference.clock.start)});
  const Nanos error = std::min(own + theirs, kNever / 4) + apart / 1'000'000 * kDefaultMaxDriftPpm;
  const Bracket evidence{start, start - error, start + error};
  map.bound_by({&evidence, 1}, kDefaultMaxDriftPpm);
}

}  // namespace hvtrace::import
