#include "session/machine_feed.hpp"

#include "base/error.hpp"
#include "base/overloaded.hpp"
#include "ring/arena.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace {
namespace {

// One more than a collector has connections, for its kernel.
constexpr size_t kMaxLiveSources = 1025;
// For all that a guest defines in one attachment. Every tracepoint of a kernel together takes about 3 MiB.
constexpr size_t kMaxDefinitionBytes = size_t{64} << 20;
// What a source, lane or thread costs to remember, roughly.
constexpr size_t kEntryBytes = 128;

void require(bool holds, const char* what) {
  if (!holds) throw ProtocolError(what);
}

std::string shortened(const std::string& name) { return name.substr(0, kMaxNameBytes); }

}  // namespace

MachineFeed::MachineFeed(MergeEngine& engine, MachineId machine, ClockId clock, Nanos now)
    : engine_(engine),
      machine_(machine),
      clock_(clock),
      collector_(engine.add_source(
          {{}, machine, machine == kHostMachine ? "collector" : "agent", SourceRole::kCollector}, clock,
          now)) {}

MachineFeed::Source& MachineFeed::source(LocalSourceId id) {
  const auto found = sources_.find(id);
  require(found != sources_.end(), "it named a source that it had not added");
  return found->second;
}

void MachineFeed::charge(size_t bytes) {
  definition_bytes_ += bytes;
  require(machine_ == kHostMachine || definition_bytes_ <= kMaxDefinitionBytes, "it defined too much");
}

void MachineFeed::add_source(const wire::SourceAdded& added, Nanos now) {
  require(!sources_.contains(added.source) && sources_.size() < kMaxLiveSources, "it added too many sources");
  require(added.clock.valid() && added.role != SourceRole::kCollector, "it added an impossible source");
  charge(2 * kEntryBytes + added.name.size());
  const ClockId clock = added.clock.is_machine_time() ? clock_ : engine_.add_clock(added.clock, clock_);
  const SourceInfo info{{}, machine_, shortened(added.name), added.role, added.pid, added.clock, added.user};
  sources_[added.source] = {engine_.add_source(info, clock, now), clock};
}

void MachineFeed::add_schema(const wire::SchemaAdded& added) {
  const size_t known = engine_.catalog().schemas().size();
  engine_.add_schema(source(added.source).id, added.id, added.schema);
  if (engine_.catalog().schemas().size() == known) return;
  for (const Field& field : added.schema.fields) {
    charge(sizeof field + field.name.size());
    for (const Symbol& symbol : field.symbols) charge(sizeof symbol + symbol.name.size());
  }
  charge(kEntryBytes + added.schema.full_name().size());
}

void MachineFeed::add_lane(const wire::LaneAdded& added) {
  Source& owner = source(added.source);
  require(!owner.lanes.contains(added.id) && owner.lanes.size() < 2 * kMaxLanes, "it added too many lanes");
  charge(kEntryBytes + added.spec.name.size());
  owner.lanes[added.id] =
      engine_.add_lane(owner.id, {added.spec.kind, shortened(added.spec.name), added.spec.cpu});
}

void MachineFeed::name_threads(std::vector<ThreadName>& threads) {
  for (ThreadName& thread : threads) {
    thread.name = shortened(thread.name);
    if (engine_.catalog().thread(machine_, thread.tid) == nullptr)
      charge(kEntryBytes / 2 + thread.name.size());
    engine_.name_thread(machine_, thread);
  }
}

void MachineFeed::submit(wire::Records& records, Nanos now) {
  const Source& owner = source(records.source);
  const auto lane = owner.lanes.find(records.lane);
  require(lane != owner.lanes.end(), "it named a lane that it had not added");
  engine_.submit(lane->second, std::move(records.chunk), now, records.error);
}

void MachineFeed::end_source(const wire::SourceEnded& ended, Nanos now) {
  const SourceId id = source(ended.source).id;
  require(ended.ending != Ending::kRunning, "it ended a source as running");
  std::string cause(name_of(ended.ending));
  if (!ended.reason.empty()) cause += ": " + shortened(ended.reason);
  if (ended.ending >= Ending::kDied) engine_.mark(id, Marker::kDetach, now, {std::string_view(cause)});
  engine_.end_source(id, ended.ending, now);
  sources_.erase(ended.source);
}

void MachineFeed::handle(wire::Report& report, Nanos now) {
  std::visit(Overloaded{
                 [&](wire::Records& records) { submit(records, now); },
                 [&](wire::SourceAdded& added) { add_source(added, now); },
                 [&](wire::SchemaAdded& added) { add_schema(added); },
                 [&](wire::LaneAdded& added) { add_lane(added); },
                 [&](wire::ThreadNames& names) { name_threads(names.threads); },
                 [&](wire::Dropped& dropped) {
                   const SourceId id = source(dropped.source).id;
                   if (dropped.count > 0) engine_.count_lost(id, dropped.count, "no lane", now);
                   engine_.count_discarded(id, dropped.discarded);
                 },
                 [&](wire::ClockSamples& round) {
                   require(round.samples.size() <= local::kMaxSamplesPerRound,
                           "it sent too many clock samples");
                   // A source has no say in its machine's clock.
                   const ClockId clock = source(round.source).clock;
                   if (clock != clock_) engine_.add_samples(clock, round.samples);
                 },
                 [&](wire::SourceWatermark& mark) {
                   const Source& owner = source(mark.source);
                   engine_.set_watermark(owner.id, {mark.own_clock ? owner.clock : clock_, mark.ticks});
                 },
                 [&](wire::SourceEnded& ended) { end_source(ended, now); },
                 [&](wire::Flushed& flushed) {
                   engine_.set_watermark(collector_, {clock_, as_ticks(std::max(0ns, flushed.watermark))});
                 },
                 [](auto&) {},
             },
             report);
}

void MachineFeed::end(Ending ending, Nanos now) {
  for (const auto& [local_id, left] : sources_) engine_.end_source(left.id, ending, now);
  sources_.clear();
  engine_.end_source(collector_, ending, now);
}

}  // namespace hvtrace
