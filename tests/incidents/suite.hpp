// Has incidents planted, for the tests and the benchmark. It builds the guests' files, and runs planter.cpp.
#pragma once

#include "incidents/trial.hpp"

namespace hvtrace::test {

enum class IncidentHost : uint8_t {
  kThisMachine,  // With emulated guests.
  kRig,          // With a guest on KVM.
};

// The trials are in the folder that HVTRACE_INCIDENT_TRACES names, or else in one that goes with this object.
// If HVTRACE_INCIDENT_REPLAY is set too, those that are there already are used, and nothing is planted.
class IncidentSuite {
 public:
  // Throws Error if the guests cannot be built or started. The failure of one incident is kept in its trial.
  IncidentSuite(IncidentHost host, const Words& incidents, int repeats);

  Trial trial(const std::string& incident, int repeat = 1) const { return {folder_, incident, repeat}; }

 private:
  TempFolder own_folder_;
  std::string folder_;
};

// What this machine lacks for planting them; empty if nothing.
std::string missing_for_incidents(IncidentHost host);

}  // namespace hvtrace::test
