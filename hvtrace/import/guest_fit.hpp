// Ties a guest's trace to its host's where neither says anything of the other, as with LTTng. The host's
// kvm_entry events name the vCPUs' threads, and a guest can write a record only while its vCPU is in it.
#pragma once

#include "import/stage.hpp"
#include "import/time_map.hpp"

namespace hvtrace::import {

// The vCPUs of one VM.
struct HostedVm {
  Pid process = kNoPid;             // If the trace knows it.
  std::map<Tid, uint32_t> threads;  // With KVM's id of each one's vCPU, and later the guest's index.
};

bool has_guest_entries(const Stage& stage);
// Threads whose process is not known count as one VM.
std::vector<HostedVm> find_vms(Stage& host);

// A better map than `rough`, which may be off by up to two seconds, with a bound. Empty if the records allow
// no place, or too many.
std::optional<TimeMap> fit_to_run_time(Stage& guest, const TimeMap& rough, Stage& host,
                                       const TimeMap& host_map, const HostedVm& vm);

}  // namespace hvtrace::import
