// Takes one collector's reports into the merge engine. A guest's collector is untrusted: its ids mean nothing
// outside this feed, it cannot name its machine, and what it may define is limited.
#pragma once

#include <map>
#include <set>

#include "engine/engine.hpp"
#include "machines/allowance.hpp"
#include "sources/profile/sample_codec.hpp"
#include "wire/messages.hpp"

namespace hvtrace {

// What the host keeps of a guest's account of itself: names are cut, and so is the list of disks.
SystemInfo bounded(const SystemInfo& system);

class MachineFeed {
 public:
  // `clock` is the machine's continuous clock.
  MachineFeed(MergeEngine& engine, Allowances& allowances, MachineId machine, ClockId clock, Nanos now);

  // Ignores reports that are not about sources. Throws ProtocolError.
  void handle(wire::Report& report, Nanos now);
  // The agent has brought a recording along from another host. Until it has answered a flush, its records are
  // from before it attached, and so are deferred.
  void expect_backlog() { in_backlog_ = true; }
  // Ends the sources that are left. No call follows this one.
  void end(Ending ending, Nanos now);

  // The source that stands for the machine as a whole.
  SourceId collector() const { return collector_; }
  ClockId clock() const { return clock_; }
  // Apart from that one.
  bool has_sources() const { return !sources_.empty(); }

 private:
  struct Source {
    SourceId id{};
    ClockId clock{};
    std::map<LocalLaneId, LaneId> lanes{};
    Uid user = kNoUid;
    size_t charged = 0;
    size_t schema_ids = 0;  // One more than the highest.
  };

  Source& source(LocalSourceId id);
  void add_source(const wire::SourceAdded& added, Nanos now);
  void add_schema(const wire::SchemaAdded& added, Nanos now);
  void add_lane(const wire::LaneAdded& added, Nanos now);
  void name_threads(std::vector<ThreadName>& threads, Nanos now);
  LaneId lane_for_resent(Source& owner, LaneId lane, Nanos now);
  void submit(wire::Records& records, Nanos now);
  void end_source(const wire::SourceEnded& ended, Nanos now);
  void release(const Source& source, Ending ending, Nanos now);
  bool charge(Source& source, size_t bytes, Nanos now);
  bool is_turned_away(wire::Report& report, Nanos now);

  MergeEngine& engine_;
  Allowances& allowances_;
  MachineId machine_;
  ClockId clock_;
  SourceId collector_;
  SampleDecoder samples_;
  bool in_backlog_ = false;
  std::optional<wire::Resent> resent_;  // About the report that is being handled.
  std::map<LocalSourceId, Source> sources_;
  std::set<LocalSourceId> turned_away_;  // Programs of the host whose user has no allowance left.
};

}  // namespace hvtrace
