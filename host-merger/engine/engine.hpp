// The merge engine. It has no I/O, thread or clock of its own: the caller gives it the time, always on the
// host's continuous clock, and one thread makes all calls.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "clock/sleep_map.hpp"
#include "engine/budget.hpp"
#include "engine/interleaver.hpp"
#include "engine/normalizer.hpp"
#include "record/catalog.hpp"

namespace hvtrace {

struct MergeOptions {
  bool absolute_clock = false;
  bool drop_late = false;
  Nanos max_delay = 2s;
  // For records that wait. At three quarters of it, sources that keep the others waiting are passed over. The
  // records of a source that has had its share do not wait: they take the side path, as deferred.
  size_t memory_budget = size_t{128} << 20;
  // New sources and lanes take the ids of those that are long gone. Only for a sink that expects it.
  bool reuse_ids = false;
};

// The host's clocks at one moment.
struct HostTime {
  Nanos now{};     // Continuous.
  Nanos asleep{};  // How far the absolute clock is behind,
  Nanos slack{};   // give or take this.
};

// Everything before the horizon has gone to the sink. Each advance() moves it up to the lowest point that a
// source still holds, and emits what it passed, by time; then by source, lane and the order written, with
// markers last.
class MergeEngine {
 public:
  MergeEngine(const MergeOptions& options, Sink& sink, HostTime start, Nanos wall_clock = 0ns,
              Nanos wall_clock_error = kNever);
  ~MergeEngine();

  // The first machine is the host.
  MachineId add_machine(const std::string& name);
  void describe_machine(MachineId machine, const SystemInfo& system);
  void identify_machine(MachineId machine, const std::string& uuid);
  // One with the direction and the end of the machine's last migration replaces that.
  void note_migration(MachineId machine, const Migration& migration);
  void name_thread(MachineId machine, const ThreadName& thread);
  void map_vcpu(MachineId machine, uint32_t index, Tid host_thread, bool emulated = false,
                Nanos from = -kNever, MachineId host = kHostMachine);
  // The hypervisor says that the machine stands still: its sources hold nothing up until they answer again.
  void machine_paused(MachineId machine, Nanos when);

  // A clock lives until the last source on it, or on a clock below it, has ended.
  ClockId add_clock(const ClockSpec& spec, ClockId parent, Nanos not_before = 0ns);
  // For hints. Null once the clock has gone.
  ClockMap* clock_map(ClockId clock) { return clocks_.map(clock); }
  // How the samples are had, for the statuses of the sources on the clock.
  void describe_clock(ClockId clock, const std::string& method, Nanos measuring_error);
  // One round's samples, taken with the parent clock. Ticks never wrap: see TickExtender.
  void add_samples(ClockId clock, std::span<const ClockSample> samples);

  // Sets info.id. From here on the source holds the horizon.
  SourceId add_source(SourceInfo info, ClockId clock, Nanos now);
  LaneId add_lane(SourceId source, const LaneSpec& spec);
  // False if the schema is invalid, the id taken, or the source has too many. Records that use it then count
  // as malformed.
  bool add_schema(SourceId source, LocalSchemaId id, const Schema& schema);
  // The chunk is untrusted. Its ticks may be off by `error`.
  void submit(LaneId lane, Chunk chunk, Nanos now, Nanos error = {});
  // For records from files, which bring their own bounds and markers. The events are checked, in order, on
  // the trace's clock, not before the source's watermark, and on any of its lanes. Their schemas are from
  // intern(). They are outside the budget, so `run.bytes` is 0. They wait in `queue`, a lane of their source,
  // and only the runs of one queue need be in order.
  void submit_placed(LaneId queue, Run run);
  SchemaId intern(const Schema& schema);
  // For records that the source dropped before they reached any lane.
  void count_lost(SourceId source, uint64_t count, std::string_view cause, Nanos now);
  void count_discarded(SourceId source, uint64_t count);
  // The source will deliver nothing older, deferred records aside. The clock is its own or one above it.
  void set_watermark(SourceId source, Watermark watermark);
  // No call names the source or its lanes after this one.
  void end_source(SourceId source, Ending ending, Nanos now);
  void mark(SourceId source, Marker marker, Nanos time, std::initializer_list<Value> values = {});

  // Always ends with a batch that has the new horizon and the ledgers that have changed.
  void advance(HostTime time);
  // Ends all sources, emits all that is left, and finishes the sink.
  void finish(HostTime time);

  void set_max_delay(Nanos delay) { options_.max_delay = delay; }
  Nanos max_delay() const { return options_.max_delay; }

  // Whether a round should start before its time.
  bool filling() const { return held_bytes() > options_.memory_budget / 16; }
  size_t held_bytes() const { return records_.used(); }
  uint64_t chunks_submitted() const { return chunks_submitted_; }
  Nanos horizon() const { return horizon_; }
  const SleepMap& sleeps() const { return sleeps_; }
  // Its statuses are as of the last advance().
  const Catalog& catalog() const { return out_.catalog(); }
  // That of the last batch. The next batch's definitions carry on from it.
  const Catalog& sent_catalog() const { return out_.sent_catalog(); }

 private:
  struct LaneAddress {
    SourceId source;
    size_t index;
  };

  template <class Id>
  struct Retired {
    Id id;
    Nanos free_from;  // By then the horizon has passed its last markers.
  };

  template <class Id, class Entry>
  Id next_id(std::deque<Retired<Id>>& retired, std::vector<Entry>& by_id) const;
  SourceState& state_of(SourceId source) { return *sources_[raw(source)]; }
  bool runs_on(const SourceState& source, ClockId clock) const;

  void observe(HostTime time);
  Nanos last_sampled(const SourceState& source);
  bool is_starved(const SourceState& source);
  void normalize(SourceState& source, Nanos now, bool force);
  void update_hold(SourceState& source);
  void update_standing(SourceState& source, Nanos now);
  void pass_over(SourceState& source, std::string_view cause, Nanos now, bool may_wait = false);
  SourceState* lowest_holder();
  Nanos lowest_hold(Nanos now);
  void relieve_memory(Nanos now);
  void emit_before(Nanos horizon);
  void report(SourceState& source);
  void retire_ended(Nanos now);

  MergeOptions options_;
  SleepMap sleeps_;
  std::unique_ptr<Sink> to_absolute_;
  BatchBuilder out_;
  ClockTree clocks_;
  MarkerQueue markers_;
  Normalizer normalizer_;
  Interleaver interleaver_;

  std::vector<std::unique_ptr<SourceState>> sources_;  // By id; null once retired.
  std::vector<SourceState*> live_;                     // The others, in the same order.
  std::vector<LaneAddress> lanes_;                     // By id.
  std::deque<Retired<SourceId>> retired_sources_;
  std::deque<Retired<LaneId>> retired_lanes_;
  std::multimap<std::string, SchemaId> schemas_by_name_;
  Nanos horizon_;
  Budget records_{options_.memory_budget};
  Budget shapes_;
  uint64_t chunks_submitted_ = 0;
};

}  // namespace hvtrace
