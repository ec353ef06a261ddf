// The name by which a fleet knows the host of each record.
#pragma once

#include "record/catalog.hpp"

namespace hvtrace::columns {

class HostNames {
 public:
  // The catalog follows the stream. `chosen`, unless it is empty, names the first host.
  HostNames(const Catalog& catalog, std::string chosen) : catalog_(catalog), chosen_(std::move(chosen)) {}

  // The machine itself if it is a host, or else the one that runs it. Only a merged trace has several.
  MachineId host_of(MachineId machine, Nanos time) {
    if (sources_seen_ != catalog_.sources().size()) find_hosts();
    return others_.empty() ? kHostMachine : among_several(machine, time);
  }
  // Empty if the trace does not say.
  std::string_view name_of(MachineId host) const;

 private:
  void find_hosts();
  MachineId among_several(MachineId machine, Nanos time) const;

  const Catalog& catalog_;
  std::string chosen_;
  size_t sources_seen_ = 0;
  std::vector<MachineId> others_;
};

}  // namespace hvtrace::columns
