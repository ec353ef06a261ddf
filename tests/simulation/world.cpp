#include "simulation/world.hpp"

#include <algorithm>

namespace hvtrace::test {
namespace {

bool any_holds(const std::vector<Interval>& intervals, Nanos time) {
  return std::any_of(intervals.begin(), intervals.end(),
                     [&](const Interval& one) { return one.holds(time); });
}

Nanos total_passed(const std::vector<Interval>& intervals, Nanos time) {
  Nanos total{};
  for (const Interval& interval : intervals) total += interval.passed_by(time);
  return total;
}

// Overlapping intervals become one.
std::vector<Interval> joined(std::vector<Interval> intervals, const std::vector<Interval>& more) {
  intervals.insert(intervals.end(), more.begin(), more.end());
  std::sort(intervals.begin(), intervals.end(), [](auto& a, auto& b) { return a.start < b.start; });
  std::vector<Interval> result;
  for (const Interval& next : intervals) {
    if (!result.empty() && result.back().holds(next.start)) {
      result.back().length = std::max(result.back().length, next.start + next.length - result.back().start);
    } else {
      result.push_back(next);
    }
  }
  return result;
}

}  // namespace

Ticks TrueClock::read(Nanos time) const {
  const auto count = [&](Nanos at) {
    Nanos running = at - total_passed(stops, at);
    for (const Interval& jump : jumps) running += at >= jump.start ? jump.length : 0ns;
    return static_cast<uint64_t>(spec.rate.ticks_in(
        running + Nanos{static_cast<int64_t>(Int128{running.count()} * drift_ppb / 1'000'000'000)}));
  };
  const uint64_t ticks = time >= restart ? count(time) - count(restart) : count(time) + offset;
  return Ticks{spec.bits == 64 ? ticks : ticks & ((uint64_t{1} << spec.bits) - 1)};
}

World::World(const WorldOptions& options, Sink& sink)
    : options_(options), random_(options.seed), engine_(options.merge, sink, {begin_}) {
  engine_.add_machine("host");
  cast();
}

Nanos World::random_time(Nanos least, Nanos most) {
  return Nanos{std::uniform_int_distribution(least.count(), most.count())(random_)};
}

std::vector<Interval> World::random_intervals(int count, Nanos shortest, Nanos longest) {
  std::vector<Interval> intervals;
  for (int i = 0; i < count && options_.troubles; ++i) {
    intervals.push_back({begin_ + random_time(1s, options_.length), random_time(shortest, longest)});
  }
  return joined(intervals, {});
}

TrueClock World::random_device_clock() {
  // The first two wrap every 4.3 and 8.4 seconds.
  const std::array<std::pair<Rate, uint32_t>, 5> kinds{{{{1'000'000'000, 1}, 32},
                                                        {{2'000'000, 1}, 24},
                                                        {{32'768, 1}, 32},
                                                        {{19'200'000, 1}, 64},
                                                        {{7'788'354'000, 3}, 64}}};
  const auto& [rate, bits] = kinds[random_() % kinds.size()];
  TrueClock clock{.spec = {ClockOwner::kSource, chance(0.5), rate, bits}, .offset = random_() >> 2};
  clock.drift_ppb = random_time(-200us, 200us).count();
  if (options_.troubles && chance(0.3)) clock.restart = begin_ + random_time(1s, options_.length);
  return clock;
}

void World::cast() {
  // A jump and a stop between the same two samples could hide each other, which the docs rule out.
  const bool jumps = options_.troubles && chance(0.3);
  if (!jumps) sleeps_ = random_intervals(2, 10ms, 1500ms);

  actors_.push_back({.name = "exact", .frozen = sleeps_});
  actors_.push_back({.name = "idle", .period = kNever, .frozen = sleeps_});
  actors_.push_back({.name = "absolute",
                     .clock = {.spec = {.continuous = false, .max_drift_ppm = 0}, .stops = sleeps_},
                     .owns_clock = true,
                     .round_trip = 100ns,
                     .frozen = sleeps_});
  for (int i = 0; i < 2; ++i) {
    Actor& device =
        actors_.emplace_back(Actor{.name = "device", .clock = random_device_clock(), .owns_clock = true});
    // A continuous one works on while the host sleeps.
    if (!device.clock.spec.continuous) device.frozen = device.clock.stops = sleeps_;
  }
  for (int i = 0; i < 2; ++i) {
    Actor& guest = actors_.emplace_back(
        Actor{.name = "guest", .owns_clock = true, .round_trip = random_time(50us, 800us)});
    guest.clock.offset = random_() >> 24;
    guest.clock.drift_ppb = random_time(-200us, 200us).count();
    if (jumps) {
      guest.clock.jumps = random_intervals(2, 300ms, 3s);
    } else {
      // Long pauses, and some as short as a round trip.
      guest.clock.stops =
          joined(joined(sleeps_, random_intervals(1, 200ms, 3s)), random_intervals(6, 20us, 5ms));
    }
    guest.frozen = guest.clock.stops;
    Actor& device = actors_.emplace_back(
        Actor{.name = "guest device", .clock = random_device_clock(), .guest = &guest, .owns_clock = true});
    device.frozen = device.clock.stops = guest.frozen;
    // A jump of its parent looks like a stop, and one that long could hide a wrap.
    if (jumps) device.clock.spec.bits = 64;
  }
  for (Actor& actor : actors_) {
    actor.joins = actor.guest != nullptr ? actor.guest->joins : begin_;
    if (actor.name == "exact") continue;
    if (chance(0.3)) actor.joins += random_time(0s, options_.length / 3);
    if (options_.troubles && chance(0.2)) actor.dies = actor.joins + random_time(1s, options_.length);
    if (chance(0.3)) actor.deaf = random_intervals(1, 100ms, 4s);
    if (actor.guest != nullptr) {
      actor.dies = std::min(actor.dies, actor.guest->dies);
      actor.deaf = joined(actor.deaf, actor.guest->deaf);
    }
  }
}

HostTime World::host_time() const { return {now_, total_passed(sleeps_, now_), 0ns}; }

Nanos World::on_trace_clock(Nanos time) const {
  return options_.merge.absolute_clock ? time - total_passed(sleeps_, time) : time;
}

Nanos World::parent_time(const Actor& actor, Nanos time) const {
  return actor.guest != nullptr ? as_nanos(actor.guest->clock.read(time)) : time;
}

void World::pass(Nanos time) {
  now_ += time;
  for (const Interval& sleep : sleeps_) {
    if (sleep.holds(now_)) now_ = sleep.start + sleep.length;
  }
}

void World::join(Actor& actor) {
  actor.machine = actor.guest != nullptr ? actor.guest->machine
                  : actor.name == "guest"
                      ? engine_.add_machine("guest" + std::to_string(engine_.catalog().machines().size()))
                      : kHostMachine;
  const ClockId parent = actor.guest != nullptr ? actor.guest->clock_id : kHostClock;
  actor.clock_id = actor.owns_clock ? engine_.add_clock(actor.clock.spec, parent) : parent;
  actor.extender.emplace(actor.clock.spec);
  actor.id = engine_.add_source(
      {{}, actor.machine, actor.name, SourceRole::kDevice, kNoPid, actor.clock.spec}, actor.clock_id, now_);
  const Field serial{"serial", FieldType::kUint};
  engine_.add_schema(*actor.id, LocalSchemaId{0}, {"sim", "point", EventKind::kInstant, {serial}});
  engine_.add_schema(*actor.id, LocalSchemaId{1},
                     {"sim", "work", EventKind::kSpan, {{"dur", FieldType::kDuration}, serial}});
  for (int i = 0; i < 2; ++i)
    actor.lanes.push_back({engine_.add_lane(*actor.id, {LaneKind::kQueue}), kNever});
  sample(actor);
  for (Lane& lane : actor.lanes) lane.next = actor.period == kNever ? kNever : now_ + 1ns;
}

// Makes the records up to now, in order of time across lanes, as a driver would meet them.
void World::produce(Actor& actor) {
  const auto extend = [&](Nanos time) {
    return actor.extender->extend(actor.clock.read(time), parent_time(actor, time));
  };
  while (true) {
    Lane& lane = *std::min_element(actor.lanes.begin(), actor.lanes.end(),
                                   [](auto& a, auto& b) { return a.next < b.next; });
    const Nanos start = lane.next;
    if (std::min(start, now_) >= actor.clock.restart && !std::exchange(actor.restarted, true))
      actor.extender->restart();
    if (start > now_) return;
    lane.next += random_time(1ns, 2 * actor.period);
    if (any_holds(actor.frozen, start)) continue;
    ++actor.produced;
    if (options_.troubles && chance(0.002)) {
      ++lane.chunk.lost;
      continue;
    }
    const Nanos limit = std::min(now_, actor.restarted ? kNever : actor.clock.restart - 1ns);
    Nanos end = chance(0.2) ? std::min(limit, start + random_time(0ns, 3ms)) : start;
    if (any_holds(actor.frozen, end)) end = start;
    const Ticks ticks = extend(start);
    const std::array<Value, 2> values{raw(extend(end)) - raw(ticks), truths_.size()};
    const bool span = end != start;
    lane.chunk.append(ticks, {.schema = LocalSchemaId{span}}, std::span(values).subspan(span ? 0 : 1));
    truths_.push_back({on_trace_clock(start), on_trace_clock(end)});
  }
}

// Time passes between lanes, so a lane that has been drained gets records older than the next lane's.
void World::drain(Actor& actor) {
  for (Lane& lane : actor.lanes) {
    pass(random_time(0ns, 2ms));
    produce(actor);
    engine_.submit(lane.id, std::exchange(lane.chunk, {}), now_);
  }
}

// The way out and the way back differ by up to twenty times, and now and then one is very slow.
void World::sample(Actor& actor) {
  std::vector<ClockSample> samples;
  const auto leg = [&](Nanos usual) {
    return chance(0.03) ? random_time(usual, 20 * usual) : random_time(usual / 2, usual);
  };
  const bool slow_out = raw(*actor.id) % 2 == 0;
  for (int i = 0; i < 8 && actor.owns_clock; ++i) {
    const Nanos sent = std::exchange(actor.asked, std::nullopt).value_or(now_);
    pass(leg(slow_out ? actor.round_trip : actor.round_trip / 20));
    if (any_holds(actor.frozen, now_)) break;
    const Nanos read_at = now_;
    produce(actor);
    pass(leg(slow_out ? actor.round_trip / 20 : actor.round_trip));
    samples.push_back(actor.extender->extend(
        {parent_time(actor, sent), actor.clock.read(read_at), parent_time(actor, now_)}));
  }
  if (actor.owns_clock) engine_.add_samples(actor.clock_id, samples);
}

void World::serve(Actor& actor) {
  if (actor.ended || now_ < actor.joins || (actor.guest != nullptr && !actor.guest->id)) return;
  if (now_ >= actor.dies) {
    // What it had not delivered is gone, and only the engine's word for that is checked.
    for (const Lane& lane : actor.lanes) actor.produced -= lane.chunk.count + lane.chunk.lost;
    if (actor.id) engine_.end_source(*actor.id, Ending::kVanished, now_);
    actor.ended = true;
  } else if (any_holds(actor.frozen, now_) || any_holds(actor.deaf, now_)) {
    if (!actor.asked && actor.name == "guest") actor.asked = now_;
  } else if (!actor.id) {
    join(actor);
  } else {
    produce(actor);
    const Ticks watermark = actor.extender->extend(actor.clock.read(now_), parent_time(actor, now_));
    drain(actor);
    engine_.set_watermark(*actor.id, {actor.clock_id, watermark});
    sample(actor);
  }
}

void World::run() {
  while (now_ < begin_ + options_.length) {
    for (Actor& actor : actors_) serve(actor);
    engine_.advance(host_time());
    pass(random_time(20ms, 100ms));
  }
  for (Actor& actor : actors_) {
    if (actor.id && !actor.ended) drain(actor);
    for (Lane& lane : actor.lanes) {
      if (!actor.ended) engine_.submit(lane.id, std::exchange(lane.chunk, {}), now_);
    }
  }
  engine_.finish(host_time());
}

uint64_t World::produced(SourceId source) const {
  return std::find_if(actors_.begin(), actors_.end(), [&](const Actor& actor) { return actor.id == source; })
      ->produced;
}

}  // namespace hvtrace::test
