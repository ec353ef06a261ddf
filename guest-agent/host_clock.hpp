// The host's wall clock, as the kernel's ptp_kvm driver offers it.
#pragma once

#include "base/handles.hpp"
#include "wire/messages.hpp"

namespace hvtrace::agent {

class HostClock {
 public:
  // Empty unless the driver is loaded, the guest keeps its time with kvm-clock, and the host with its TSC.
  wire::ClockPair read();

 private:
  Fd device_;
  Nanos next_search_{};
};

}  // namespace hvtrace::agent
