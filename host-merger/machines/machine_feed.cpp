#include "machines/machine_feed.hpp"

#include "base/error.hpp"
#include "base/overloaded.hpp"
#include "record/refusals.hpp"
#include "ring/arena.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace {
namespace {

// Beside its programs, a collector has its kernel, its facts, and the devices whose ticks the kernel carries.
constexpr size_t kMaxOtherSources = 100;
// What each costs to remember, roughly.
constexpr size_t kSourceBytes = 2048;
constexpr size_t kLaneBytes = 256;
constexpr size_t kMaxThreadNameBytes = 64;
constexpr size_t kThreadBytes = 128;
// Those of Kubernetes are the longest in common use, at about 200 bytes.
constexpr size_t kMaxCgroupBytes = 512;
constexpr size_t kMaxDisks = 1024;
constexpr size_t kMaxDiskNameBytes = 32;  // As in the kernel.
// Of stacks in a second: 64 CPUs at 1,000 samples of 500 bytes.
constexpr size_t kGuestStackBytes = size_t{32} << 20;

void require(bool holds, const char* what) {
  if (!holds) throw ProtocolError(what);
}

std::string shortened(const std::string& name) { return name.substr(0, kMaxNameBytes); }

size_t bytes_of(const ThreadName& thread) {
  return thread.withdrawn() ? 0 : kThreadBytes + thread.cgroup.size();
}

}  // namespace

SystemInfo bounded(const SystemInfo& system) {
  // Each is a new string or list, since a cut one would keep its memory.
  SystemInfo kept{shortened(system.release), shortened(system.architecture), system.cpus};
  for (const DiskName& disk : std::span(system.disks).first(std::min(system.disks.size(), kMaxDisks)))
    kept.disks.push_back({disk.disk, disk.name.substr(0, kMaxDiskNameBytes)});
  kept.hostname = shortened(system.hostname);
  return kept;
}

MachineFeed::MachineFeed(MergeEngine& engine, Allowances& allowances, MachineId machine, ClockId clock,
                         Nanos now)
    : engine_(engine),
      allowances_(allowances),
      machine_(machine),
      clock_(clock),
      collector_(engine.add_source(
          {{}, machine, machine == kHostMachine ? "collector" : "agent", SourceRole::kCollector}, clock,
          now)),
      samples_(machine == kHostMachine ? SIZE_MAX : kGuestStackBytes) {}

MachineFeed::Source& MachineFeed::source(LocalSourceId id) {
  const auto found = sources_.find(id);
  require(found != sources_.end(), "it named a source that it had not added");
  return found->second;
}

// A guest that goes past its allowance is expelled. On the host that would end every recording.
bool MachineFeed::charge(Source& source, size_t bytes, Nanos now) {
  const bool granted = allowances_.of(machine_, source.user).take(bytes, now);
  require(granted || machine_ == kHostMachine, "it defined too many sources and lanes");
  source.charged += granted ? bytes : 0;
  return granted;
}

void MachineFeed::add_source(const wire::SourceAdded& added, Nanos now) {
  const bool has_room =
      machine_ == kHostMachine || sources_.size() < allowances_.most_programs() + kMaxOtherSources;
  require(!sources_.contains(added.source) && has_room, "it added too many sources");
  require(added.clock.valid() && added.role != SourceRole::kCollector, "it added an impossible source");
  const SourceInfo info{{}, machine_, shortened(added.name), added.role, added.pid, added.clock, added.user};
  Source source{.user = added.user};
  // The source that tells of programs that were turned away must not be turned away itself.
  if (!charge(source, kSourceBytes + info.name.size(), now) && refusal_of(info) == nullptr) {
    turned_away_.insert(added.source);
    return;
  }
  source.clock = added.clock.is_machine_time() ? clock_ : engine_.add_clock(added.clock, clock_);
  source.id = engine_.add_source(info, source.clock, now);
  sources_[added.source] = std::move(source);
}

// The records of one that is left out count as malformed.
void MachineFeed::add_schema(const wire::SchemaAdded& added, Nanos now) {
  Source& owner = source(added.source);
  const size_t ids = std::max(owner.schema_ids, size_t{raw(added.id)} + 1);
  if (!charge(owner, (ids - owner.schema_ids) * sizeof(Shape), now)) return;
  owner.schema_ids = ids;
  if (added.schema.valid() && allowances_.admit(added.schema, machine_, owner.user))
    engine_.add_schema(owner.id, added.id, added.schema);
}

void MachineFeed::add_lane(const wire::LaneAdded& added, Nanos now) {
  Source& owner = source(added.source);
  require(!owner.lanes.contains(added.id) && owner.lanes.size() < 2 * kMaxLanes, "it added too many lanes");
  const LaneSpec spec{added.spec.kind, shortened(added.spec.name), added.spec.cpu};
  if (charge(owner, kLaneBytes + spec.name.size(), now))
    owner.lanes[added.id] = engine_.add_lane(owner.id, spec);
}

void MachineFeed::name_threads(std::vector<ThreadName>& threads, Nanos now) {
  Allowance& allowance = allowances_.for_thread_names(machine_);
  for (ThreadName& thread : threads) {
    thread.name.resize(std::min(thread.name.size(), kMaxThreadNameBytes));
    thread.cgroup.resize(std::min(thread.cgroup.size(), kMaxCgroupBytes));
    const ThreadName* known = engine_.catalog().thread(machine_, thread.tid);
    if (thread.withdrawn() && known == nullptr) continue;
    // The sampler knows only names, and must not undo what the kernel's source has told.
    if (known != nullptr && known->pid == thread.pid && thread.parent == kNoPid && thread.cgroup.empty()) {
      thread.parent = known->parent;
      thread.cgroup = known->cgroup;
    }
    const size_t before = known != nullptr ? bytes_of(*known) : 0;
    const auto affords = [&] {
      return bytes_of(thread) <= before || allowance.take(bytes_of(thread) - before, now);
    };
    // With no room for its cgroup, a thread may still have its name.
    if (!affords()) {
      thread.cgroup.clear();
      if (!affords()) continue;
    }
    if (bytes_of(thread) < before) allowance.give_back(before - bytes_of(thread), now);
    engine_.name_thread(machine_, thread);
  }
}

LaneId MachineFeed::lane_for_resent(Source& owner, LaneId lane, Nanos now) {
  LaneSpec spec = engine_.catalog().lane(lane).spec;
  charge(owner, kLaneBytes + spec.name.size(), now);
  spec.resent_link = resent_->agent;
  spec.resent_frame = resent_->frame;
  return engine_.add_lane(owner.id, spec);
}

void MachineFeed::submit(wire::Records& records, Nanos now) {
  Source& owner = source(records.source);
  if (const auto lane = owner.lanes.find(records.lane); lane != owner.lanes.end()) {
    if (in_backlog_) records.chunk.defer();
    return engine_.submit(in_backlog_ && resent_ ? lane_for_resent(owner, lane->second, now) : lane->second,
                          std::move(records.chunk), now, records.error);
  }
  require(machine_ == kHostMachine, "it named a lane that it had not added");
  engine_.count_lost(owner.id, records.chunk.count + records.chunk.lost, "too many lanes", now);
}

void MachineFeed::release(const Source& source, Ending ending, Nanos now) {
  engine_.end_source(source.id, ending, now);
  allowances_.of(machine_, source.user).give_back(source.charged, now);
}

void MachineFeed::end_source(const wire::SourceEnded& ended, Nanos now) {
  const Source& owner = source(ended.source);
  require(ended.ending != Ending::kRunning, "it ended a source as running");
  std::string cause(name_of(ended.ending));
  if (!ended.reason.empty()) cause += ": " + shortened(ended.reason);
  if (ended.ending >= Ending::kDied) engine_.mark(owner.id, Marker::kDetach, now, {std::string_view(cause)});
  release(owner, ended.ending, now);
  sources_.erase(ended.source);
}

// Their records are booked to the collector.
bool MachineFeed::is_turned_away(wire::Report& report, Nanos now) {
  const auto names_one = [&](const auto& message) {
    if constexpr (requires { turned_away_.contains(message.source); })
      return turned_away_.contains(message.source);
    return false;
  };
  if (turned_away_.empty() || !std::visit(names_one, report)) return false;
  if (const auto* records = std::get_if<wire::Records>(&report))
    engine_.count_lost(collector_, records->chunk.count + records->chunk.lost, "too many programs", now);
  if (const auto* dropped = std::get_if<wire::Dropped>(&report); dropped != nullptr && dropped->count > 0)
    engine_.count_lost(collector_, dropped->count, "too many programs", now);
  if (const auto* ended = std::get_if<wire::SourceEnded>(&report)) turned_away_.erase(ended->source);
  return true;
}

void MachineFeed::handle(wire::Report& report, Nanos now) {
  if (const auto* resent = std::get_if<wire::Resent>(&report)) {
    resent_ = resent_.value_or(*resent);
    return;
  }
  if (auto* samples = std::get_if<wire::Samples>(&report)) report = samples_.decode(*samples, now);
  if (is_turned_away(report, now)) return;
  std::visit(Overloaded{
                 [&](wire::Records& records) { submit(records, now); },
                 [&](wire::SourceAdded& added) { add_source(added, now); },
                 [&](wire::SchemaAdded& added) { add_schema(added, now); },
                 [&](wire::LaneAdded& added) { add_lane(added, now); },
                 [&](wire::ThreadNames& names) { name_threads(names.threads, now); },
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
                   if (flushed.watermark > 0ns) in_backlog_ = false;
                 },
                 [](auto&) {},
             },
             report);
  resent_.reset();
}

void MachineFeed::end(Ending ending, Nanos now) {
  for (const auto& [local_id, left] : sources_) release(left, ending, now);
  sources_.clear();
  engine_.end_source(collector_, ending, now);
}

}  // namespace hvtrace
