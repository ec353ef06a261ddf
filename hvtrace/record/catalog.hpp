// The definitions of a trace so far, by id.
#pragma once

#include <unordered_map>
#include <vector>

#include "record/definitions.hpp"
#include "record/event.hpp"

namespace hvtrace {

class Catalog {
 public:
  // Throws Error if the definition is invalid, skips an id, or refers to one that is not defined.
  void apply(const Definition& definition);
  // From here on, a source or lane may take over the id of an earlier one.
  void allow_reuse() { reuse_ = true; }

  const TraceInfo& trace() const { return trace_; }
  const std::vector<MachineInfo>& machines() const { return machines_; }
  const std::vector<SourceInfo>& sources() const { return sources_; }
  const std::vector<LaneInfo>& lanes() const { return lanes_; }
  const std::vector<Schema>& schemas() const { return schemas_; }
  const std::vector<VcpuInfo>& vcpus() const { return vcpus_; }

  const MachineInfo& machine(MachineId id) const { return machines_[raw(id)]; }
  const SourceInfo& source(SourceId id) const { return sources_[raw(id)]; }
  const SourceStatus& status(SourceId id) const { return statuses_[raw(id)]; }
  const LaneInfo& lane(LaneId id) const { return lanes_[raw(id)]; }
  const Schema& schema(SchemaId id) const { return schemas_[raw(id)]; }
  const SourceInfo& source_of(LaneId id) const { return source(lane(id).source); }

  // The latest that is known of a thread, or null.
  const ThreadName* thread(MachineId machine, Tid tid) const;
  std::vector<ThreadInfo> threads() const;
  Pid pid_of(const Event& event) const;

 private:
  bool reuse_ = false;
  TraceInfo trace_;
  std::vector<MachineInfo> machines_;
  std::vector<SourceInfo> sources_;
  std::vector<SourceStatus> statuses_;
  std::vector<LaneInfo> lanes_;
  std::vector<Schema> schemas_;
  std::vector<VcpuInfo> vcpus_;
  std::unordered_map<uint64_t, ThreadName> threads_;
};

// One key for a thread of any machine.
constexpr uint64_t thread_key(MachineId machine, Tid tid) {
  return uint64_t{raw(machine)} << 32 | static_cast<uint32_t>(tid);
}

}  // namespace hvtrace
