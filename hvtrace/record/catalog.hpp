// The definitions of a trace so far, by id.
#pragma once

#include <unordered_map>
#include <vector>

#include "base/copy_on_write.hpp"
#include "record/definitions.hpp"
#include "record/event.hpp"

namespace hvtrace {

// A copy costs a few reference counts, and is a snapshot that another thread may read while the original goes
// on. The first change to a table after a copy duplicates that table.
class Catalog {
 public:
  // Throws Error if the definition is invalid, skips an id, or refers to one that is not defined.
  void apply(const Definition& definition);
  // From here on, a source or lane may take over the id of an earlier one.
  void allow_reuse() { reuse_ = true; }
  // Shares all of `other` but the trace's information, the statuses and the vCPUs, which stay its own.
  void follow(const Catalog& other);
  // Roughly the memory that it does not share with `other`.
  size_t bytes_apart_from(const Catalog& other) const;

  const TraceInfo& trace() const { return trace_; }
  const std::vector<MachineInfo>& machines() const { return *machines_; }
  const std::vector<SourceInfo>& sources() const { return *sources_; }
  const std::vector<LaneInfo>& lanes() const { return *lanes_; }
  const std::vector<Schema>& schemas() const { return *schemas_; }
  const std::vector<VcpuInfo>& vcpus() const { return *vcpus_; }

  const MachineInfo& machine(MachineId id) const { return (*machines_)[raw(id)]; }
  const SourceInfo& source(SourceId id) const { return (*sources_)[raw(id)]; }
  const SourceStatus& status(SourceId id) const { return (*statuses_)[raw(id)]; }
  const LaneInfo& lane(LaneId id) const { return (*lanes_)[raw(id)]; }
  const Schema& schema(SchemaId id) const { return (*schemas_)[raw(id)]; }
  const SourceInfo& source_of(LaneId id) const { return source(lane(id).source); }

  // The latest that is known of a thread, or null.
  const ThreadName* thread(MachineId machine, Tid tid) const;
  std::vector<ThreadInfo> threads() const;
  Pid pid_of(const Event& event) const;

 private:
  // Threads are renamed all the time, so their table is in parts that are duplicated singly.
  static constexpr size_t kThreadShards = 256;
  using ThreadShard = CopyOnWrite<std::unordered_map<uint64_t, ThreadName>>;

  bool reuse_ = false;
  TraceInfo trace_;
  CopyOnWrite<std::vector<MachineInfo>> machines_;
  CopyOnWrite<std::vector<SourceInfo>> sources_;
  CopyOnWrite<std::vector<SourceStatus>> statuses_;
  CopyOnWrite<std::vector<LaneInfo>> lanes_;
  CopyOnWrite<std::vector<Schema>> schemas_;
  CopyOnWrite<std::vector<VcpuInfo>> vcpus_;
  CopyOnWrite<std::array<ThreadShard, kThreadShards>> threads_;
};

// One key for a thread of any machine.
constexpr uint64_t thread_key(MachineId machine, Tid tid) {
  return uint64_t{raw(machine)} << 32 | static_cast<uint32_t>(tid);
}

}  // namespace hvtrace
