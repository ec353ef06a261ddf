#include "export/parquet/host_names.hpp"

#include "model/vm_facts.hpp"

namespace hvtrace::columns {

void HostNames::find_hosts() {
  for (; sources_seen_ < catalog_.sources().size(); ++sources_seen_) {
    const SourceInfo& source = catalog_.sources()[sources_seen_];
    // A guest's collector is named "agent".
    if (source.role == SourceRole::kCollector && source.name == "collector" && source.machine != kHostMachine)
      others_.push_back(source.machine);
  }
}

MachineId HostNames::among_several(MachineId machine, Nanos time) const {
  return std::ranges::count(others_, machine) > 0 ? machine : hvtrace::host_of(catalog_, machine, time);
}

std::string_view HostNames::name_of(MachineId host) const {
  if (host == kHostMachine && !chosen_.empty()) return chosen_;
  const MachineInfo& machine = catalog_.machine(host);
  return machine.name != "host" ? machine.name : machine.system.hostname;
}

}  // namespace hvtrace::columns
