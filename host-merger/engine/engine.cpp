#include "engine/engine.hpp"

#include <algorithm>
#include <array>

#include "engine/absolute_clock_sink.hpp"

namespace hvtrace {
namespace {

// After a source has ended, its last records wait this long for the clocks above its own to be sampled.
constexpr Nanos kLastSamplesWait = 250ms;
// A source that answers every round is never further behind than this, so a want of memory is not its fault.
constexpr Nanos kPromptDelay = 300ms;
// For the tables from sources' schema ids to shapes. One source's is 2 MiB at most.
constexpr size_t kShapeBudget = size_t{32} << 20;

std::string_view name_of(ClockBreak::Cause cause) {
  constexpr std::array<std::string_view, 3> kNames{"stopped", "jumped", "restarted"};
  return kNames.at(raw(cause));
}

size_t count_before(const ReadyRun& run, Nanos horizon) {
  const auto first = run.events.begin() + static_cast<ptrdiff_t>(run.next);
  const auto before = [horizon](const Event& event) { return event.time < horizon; };
  return static_cast<size_t>(std::partition_point(first, run.events.end(), before) - first);
}

}  // namespace

MergeEngine::MergeEngine(const MergeOptions& options, Sink& sink, HostTime start, Nanos wall_clock,
                         Nanos wall_clock_error)
    : options_(options),
      to_absolute_(options.absolute_clock ? std::make_unique<AbsoluteClockSink>(sleeps_, sink) : nullptr),
      out_(to_absolute_ ? *to_absolute_ : sink),
      normalizer_(clocks_, markers_, out_, options.drop_late),
      horizon_(start.now),
      shapes_(kShapeBudget) {
  if (options.reuse_ids) out_.allow_reuse();
  observe(start);
  out_.define(TraceInfo{options.absolute_clock, start.now, wall_clock, wall_clock_error});
  for (const Schema& marker : marker_schemas()) intern(marker);
  out_.send();
}

MergeEngine::~MergeEngine() = default;

// Sources that describe an event alike share its id.
SchemaId MergeEngine::intern(const Schema& schema) {
  const auto [first, end] = schemas_by_name_.equal_range(schema.name);
  for (auto known = first; known != end; ++known) {
    if (catalog().schema(known->second) == schema) return known->second;
  }
  const SchemaId id{static_cast<uint32_t>(catalog().schemas().size())};
  schemas_by_name_.emplace(schema.name, id);
  out_.define(SchemaInfo{id, schema});
  return id;
}

MachineId MergeEngine::add_machine(const std::string& name) {
  const MachineId id{static_cast<uint32_t>(catalog().machines().size())};
  out_.define(MachineInfo{id, name});
  return id;
}

void MergeEngine::describe_machine(MachineId machine, const SystemInfo& system) {
  MachineInfo info = catalog().machine(machine);
  info.system = system;
  out_.define(info);
}

void MergeEngine::identify_machine(MachineId machine, const std::string& uuid) {
  MachineInfo info = catalog().machine(machine);
  if (std::exchange(info.uuid, uuid) != uuid) out_.define(info);
}

void MergeEngine::note_migration(MachineId machine, const Migration& migration) {
  MachineInfo info = catalog().machine(machine);
  std::vector<Migration>& known = info.migrations;
  if (!known.empty() && known.back().direction == migration.direction &&
      known.back().ended == migration.ended)
    known.pop_back();
  if (known.size() == kMostMigrations) known.erase(known.begin());
  known.push_back(migration);
  out_.define(info);
}

void MergeEngine::name_thread(MachineId machine, const ThreadName& thread) {
  const ThreadName* known = catalog().thread(machine, thread.tid);
  if (known == nullptr || *known != thread) out_.define(ThreadInfo{machine, thread});
}

void MergeEngine::map_vcpu(MachineId machine, uint32_t index, Tid host_thread, bool emulated, Nanos from,
                           MachineId host) {
  const VcpuInfo info{machine, index, host_thread, emulated, from, host};
  if (std::find(catalog().vcpus().begin(), catalog().vcpus().end(), info) == catalog().vcpus().end())
    out_.define(info);
}

void MergeEngine::machine_paused(MachineId machine, Nanos when) {
  for (SourceState* source : live_) {
    if (source->info.machine != machine || source->ended()) continue;
    if (source->info.role == SourceRole::kCollector && source->clock != kHostClock) {
      clocks_.map(source->clock)->hint_stop(when);
    }
    update_hold(*source);
    pass_over(*source, "paused", when);
  }
}

ClockId MergeEngine::add_clock(const ClockSpec& spec, ClockId parent, Nanos not_before) {
  return clocks_.add(spec, parent, not_before);
}

void MergeEngine::describe_clock(ClockId clock, const std::string& method, Nanos measuring_error) {
  for (SourceState* source : live_) {
    if (source->clock != clock) continue;
    source->clock_method = method;
    source->status.measuring_error = measuring_error;
  }
}

bool MergeEngine::runs_on(const SourceState& source, ClockId clock) const {
  for (ClockId step = source.clock; step != kHostClock; step = clocks_.parent(step)) {
    if (step == clock) return true;
  }
  return false;
}

void MergeEngine::add_samples(ClockId clock, std::span<const ClockSample> samples) {
  ClockMap* map = clocks_.map(clock);
  if (map == nullptr) return;
  const Ticks old_frontier = map->frontier();
  const std::vector<ClockBreak> breaks = map->add_round(samples);
  // The first source on a clock speaks for it: for a guest's clock, that is its collector.
  const auto owner =
      std::find_if(live_.begin(), live_.end(), [&](auto* source) { return source->clock == clock; });
  if (owner == live_.end() || map->frontier() == old_frontier) return;
  const SourceId source = (*owner)->info.id;

  const Ticks knot{raw(map->frontier()) - 1};
  const Estimate at_knot = map->convert(knot);
  out_.define(ClockKnot{source, knot, at_knot.time, std::min(at_knot.error(), kNever)});
  for (const ClockBreak& found : breaks) {
    const ClockId parent = clocks_.parent(clock);
    const Nanos time = clocks_.calibrated(parent) ? clocks_.floor_of(parent, as_ticks(found.time)) : horizon_;
    mark(source, Marker::kClockBreak, time, {name_of(found.cause), found.gap});
    for (SourceState* other : live_) other->status.clock_breaks += runs_on(*other, clock) ? 1U : 0U;
  }
}

template <class Id, class Entry>
Id MergeEngine::next_id(std::deque<Retired<Id>>& retired, std::vector<Entry>& by_id) const {
  if (retired.empty() || retired.front().free_from > horizon_) {
    by_id.emplace_back();
    return Id{static_cast<uint32_t>(by_id.size() - 1)};
  }
  const Id id = retired.front().id;
  retired.pop_front();
  return id;
}

SourceId MergeEngine::add_source(SourceInfo info, ClockId clock, Nanos now) {
  info.id = next_id(retired_sources_, sources_);
  out_.define(info);
  sources_[raw(info.id)] = std::make_unique<SourceState>(SourceState{.info = info,
                                                                     .clock = clock,
                                                                     .promised = horizon_,
                                                                     .holds_at = horizon_,
                                                                     .joined = now,
                                                                     .status = {info.id}});
  live_.push_back(&state_of(info.id));
  add_lane(info.id, {LaneKind::kMarkers});
  return info.id;
}

LaneId MergeEngine::add_lane(SourceId source, const LaneSpec& spec) {
  const LaneId id = next_id(retired_lanes_, lanes_);
  std::vector<LaneState>& lanes = state_of(source).lanes;
  lanes_[raw(id)] = {source, lanes.size()};
  lanes.push_back({id});
  out_.define(LaneInfo{id, source, spec});
  return id;
}

bool MergeEngine::add_schema(SourceId source, LocalSchemaId id, const Schema& schema) {
  std::vector<Shape>& shapes = state_of(source).shapes;
  if (!schema.valid() || is_marker(schema)) return false;
  if (raw(id) >= shapes.size()) {
    const size_t size = std::bit_ceil(size_t{raw(id)} + 1);
    if (!shapes_.take(state_of(source).shape_bytes, (size - shapes.size()) * sizeof(Shape))) return false;
    shapes.resize(size);
  }
  if (shapes[raw(id)].defined) return false;
  shapes[raw(id)] = Shape::of(intern(schema), schema);
  return true;
}

void MergeEngine::submit(LaneId lane, Chunk chunk, Nanos now, Nanos error) {
  SourceState& source = state_of(lanes_[raw(lane)].source);
  ++chunks_submitted_;
  const uint64_t claimed = chunk.count;
  Run run = check_chunk(std::move(chunk), lane, source.shapes, std::clamp(error, 0ns, kNever / 2));
  run.arrival = now;
  Ledger& ledger = source.status.ledger;
  ledger.produced += claimed + run.lost;
  ledger.lost += run.lost;
  ledger.malformed += claimed - run.events.size();

  LaneState& state = source.lanes[lanes_[raw(lane)].index];
  if (!records_.take(source.record_bytes, run.bytes)) {
    run.defer();
    normalizer_.normalize(source, state, run, horizon_);
  } else if (state.waiting.empty() && clocks_.covers(source.clock, run.newest)) {
    // At once, while the chunk is still in the cache.
    normalizer_.normalize(source, state, run, horizon_);
    if (run.events.empty()) return records_.give_back(source.record_bytes, run.bytes);
    state.ready.emplace_back(std::move(run));
  } else {
    state.waiting.push_back(std::move(run));
  }
}

void MergeEngine::submit_placed(LaneId queue, Run run) {
  std::erase_if(run.events, [&](const Event& event) {
    const bool marker = is_marker(catalog().schema(event.schema));
    if (marker) markers_.add(event);
    return marker;
  });
  const LaneAddress& address = lanes_[raw(queue)];
  SourceState& source = state_of(address.source);
  source.status.ledger.produced += run.events.size();
  source.lanes[address.index].ready.emplace_back(std::move(run));
}

void MergeEngine::count_lost(SourceId source, uint64_t count, std::string_view cause, Nanos now) {
  Ledger& ledger = state_of(source).status.ledger;
  ledger.produced += count;
  ledger.lost += count;
  mark(source, Marker::kLost, now, {count, cause});
}

void MergeEngine::count_discarded(SourceId source, uint64_t count) {
  Ledger& ledger = state_of(source).status.ledger;
  ledger.produced += count;
  ledger.discarded += count;
}

void MergeEngine::set_watermark(SourceId source, Watermark watermark) {
  // The one that it replaces may have become convertible since the last advance.
  update_hold(state_of(source));
  state_of(source).watermark = watermark;
}

void MergeEngine::end_source(SourceId source, Ending ending, Nanos now) {
  state_of(source).status.ending = ending;
  state_of(source).ended_at = now;
}

void MergeEngine::mark(SourceId source, Marker marker, Nanos time, std::initializer_list<Value> values) {
  markers_.add(marker, state_of(source).lanes.front().id, std::max(time, horizon_), 0ns, values);
}

void MergeEngine::observe(HostTime time) {
  const SleepMap::Sleep sleep = sleeps_.observe(time.now, time.asleep, time.slack);
  if (sleep.length == 0ns || live_.empty()) return;
  mark(live_.front()->info.id, Marker::kClockBreak, sleep.start, {"host slept", sleep.length});
}

// When a guest's own clock was last sampled. kNever for any other clock, since that may get no more samples.
Nanos MergeEngine::last_sampled(const SourceState& source) {
  const ClockMap* map = clocks_.map(source.clock);
  if (!source.info.clock.is_machine_time() || map == nullptr || !map->calibrated()) return kNever;
  return clocks_.floor_of(source.clock, map->frontier());
}

// A guest that still delivers long after its last sample is starved, not gone. Without the next sample, its
// records would get bounds as wide as that whole time.
bool MergeEngine::is_starved(const SourceState& source) {
  const Nanos sampled = last_sampled(source);
  return std::ranges::any_of(source.lanes, [&](const LaneState& lane) {
    return !lane.waiting.empty() && lane.waiting.back().arrival - sampled > kPromptDelay;
  });
}

void MergeEngine::normalize(SourceState& source, Nanos now, bool force) {
  force |=
      source.ended() && (!count_is_known(source.status.ending) || now - source.ended_at > kLastSamplesWait);
  for (LaneState& lane : source.lanes) {
    while (!lane.waiting.empty()) {
      Run& run = lane.waiting.front();
      const bool overdue =
          sleeps_.to_absolute(now).time - sleeps_.to_absolute(run.arrival).time > options_.max_delay;
      // A silent guest's clock will be sampled again when it answers, and its records are late by then
      // anyway.
      const bool samples_will_come = last_sampled(source) < run.arrival;
      if (!force && (!overdue || samples_will_come) && !clocks_.covers(source.clock, run.newest)) break;
      normalizer_.normalize(source, lane, run, horizon_);
      lane.ready.emplace_back(std::move(run));
      lane.waiting.pop_front();
    }
  }
}

void MergeEngine::update_hold(SourceState& source) {
  if (source.watermark && clocks_.calibrated(source.watermark->clock)) {
    source.promised =
        std::max(source.promised, clocks_.floor_of(source.watermark->clock, source.watermark->ticks));
  }
  Ticks oldest{UINT64_MAX};
  for (const LaneState& lane : source.lanes) {
    for (const Run& run : lane.waiting) oldest = std::min(oldest, run.oldest);
  }
  const Nanos promised = source.ended() ? kNever : source.promised;
  if (oldest == Ticks{UINT64_MAX}) {
    source.holds_at = promised;
  } else if (clocks_.calibrated(source.clock)) {
    source.holds_at = std::min(promised, clocks_.floor_of(source.clock, oldest));
  }
}

void MergeEngine::pass_over(SourceState& source, std::string_view cause, Nanos now, bool may_wait) {
  if (source.standing == Standing::kPassedOver) return;
  // What it has delivered can still go into the ordered stream, with wider bounds. What waits will be late.
  normalize(source, now, !may_wait);
  update_hold(source);
  source.standing = Standing::kPassedOver;
  source.passed_over_at = source.holds_at;
  if (!source.ended()) mark(source.info.id, Marker::kStalled, source.holds_at, {cause});
}

void MergeEngine::update_standing(SourceState& source, Nanos now) {
  // Time that the host slept is nobody's delay.
  const Nanos since = std::min(now, std::max(source.holds_at, source.joined));
  const Nanos delay = sleeps_.to_absolute(now).time - sleeps_.to_absolute(since).time;
  if (delay > options_.max_delay) {
    pass_over(source, "no answer within --max-delay", now, !options_.drop_late && is_starved(source));
  } else if (source.standing == Standing::kPassedOver && source.holds_at > source.passed_over_at) {
    source.standing = Standing::kCatchingUp;
  }
  if (source.standing == Standing::kCatchingUp && source.holds_at >= horizon_)
    source.standing = Standing::kInStep;
}

SourceState* MergeEngine::lowest_holder() {
  SourceState* lowest = nullptr;
  for (SourceState* source : live_) {
    if (source->standing == Standing::kPassedOver || source->holds_at == kNever) continue;
    if (lowest == nullptr || source->holds_at < lowest->holds_at) lowest = source;
  }
  return lowest;
}

Nanos MergeEngine::lowest_hold(Nanos now) {
  const SourceState* holder = lowest_holder();
  return holder == nullptr ? now : std::min(now, holder->holds_at);
}

void MergeEngine::relieve_memory(Nanos now) {
  const auto tight = [&] { return held_bytes() > options_.memory_budget / 4 * 3; };
  while (tight() && now - lowest_hold(now) > kPromptDelay) {
    pass_over(*lowest_holder(), "memory budget spent", now);
    emit_before(lowest_hold(now));
  }
  if (!tight()) return;
  // Their records may be waiting for clock samples, not for the horizon.
  for (SourceState* source : live_) {
    if (source->standing == Standing::kPassedOver) normalize(*source, now, true);
  }
  emit_before(lowest_hold(now));
}

void MergeEngine::emit_before(Nanos horizon) {
  horizon_ = std::max(horizon_, horizon);
  for (SourceState* source : live_) {
    for (const LaneState& lane : source->lanes) {
      if (lane.ready.empty()) continue;
      interleaver_.add_input();
      for (const ReadyRun& run : lane.ready) {
        const size_t due = count_before(run, horizon_);
        if (due > 0) {
          interleaver_.add_piece({run.events.subspan(run.next, due), run.array, run.words,
                                  run.words->capacity() * sizeof(Word) * due / run.events.size()});
        }
        if (run.next + due < run.events.size()) break;
      }
    }
  }
  interleaver_.add_input();
  const auto markers = std::make_shared<EventBuffer>(markers_.take_before(horizon_));
  interleaver_.add_piece({markers->events(), markers, markers,
                          markers->size() * sizeof(Event) + markers->words() * sizeof(Word)});
  interleaver_.drain(out_);

  // Only now has the sink taken them.
  for (SourceState* source : live_) {
    for (LaneState& lane : source->lanes) {
      while (!lane.ready.empty()) {
        ReadyRun& run = lane.ready.front();
        const size_t taken = count_before(run, horizon_);
        source->status.ledger.written += taken;
        run.next += taken;
        if (run.next < run.events.size()) break;
        records_.give_back(source->record_bytes, run.bytes);
        lane.ready.pop_front();
      }
    }
  }
}

void MergeEngine::report(SourceState& source) {
  SourceStatus& status = source.status;
  const ClockMap* map = clocks_.map(source.clock);
  status.max_error = source.errors.max();
  status.median_error = source.errors.median();
  status.drift_ppb = map == nullptr ? 0 : map->drift_ppb();
  status.clock_method = map == nullptr       ? "host clock"
                        : !map->calibrated() ? "uncalibrated"
                        : map->one_sided()   ? "one-sided"
                                             : source.clock_method;
  if (status == source.reported) return;
  source.reported = status;
  out_.define(status);
}

void MergeEngine::retire_ended(Nanos now) {
  const auto drained = [](const LaneState& lane) { return lane.waiting.empty() && lane.ready.empty(); };
  std::vector<ClockId> released;
  std::erase_if(live_, [&](SourceState* source) {
    if (!source->ended() || !std::all_of(source->lanes.begin(), source->lanes.end(), drained)) return false;
    released.push_back(source->clock);
    shapes_.give_back(source->shape_bytes, source->shape_bytes);
    if (options_.reuse_ids) {
      retired_sources_.push_back({source->info.id, now + 1s});
      for (const LaneState& lane : source->lanes) retired_lanes_.push_back({lane.id, now + 1s});
    }
    sources_[raw(source->info.id)].reset();
    return true;
  });
  for (ClockId clock : released) {
    const auto uses = [&](const SourceState* source) { return runs_on(*source, clock); };
    while (clocks_.map(clock) != nullptr && std::none_of(live_.begin(), live_.end(), uses))
      clocks_.retire(std::exchange(clock, clocks_.parent(clock)));
  }
}

void MergeEngine::advance(HostTime time) {
  observe(time);
  for (SourceState* source : live_) {
    normalize(*source, time.now, false);
    update_hold(*source);
    update_standing(*source, time.now);
  }
  emit_before(lowest_hold(time.now));
  relieve_memory(time.now);
  for (SourceState* source : live_) report(*source);
  retire_ended(time.now);
  out_.reach(horizon_);
}

void MergeEngine::finish(HostTime time) {
  observe(time);
  for (SourceState* source : live_) {
    if (!source->ended()) end_source(source->info.id, Ending::kStopped, time.now);
    normalize(*source, time.now, true);
  }
  emit_before(Nanos::max());
  for (SourceState* source : live_) report(*source);
  out_.reach(kNever);
  out_.finish();
}

}  // namespace hvtrace
