// A piece of a device's work, from the call that submits it until its span is written.
#pragma once

#include "common/event_table.hpp"
#include "common/machine_time.hpp"

namespace hvtrace::coproc {

// A queue's place in the trace. It outlives the program's queue while commands are pending, and is then used
// again.
struct Queue {
  hvt_lane* lane = nullptr;
  DeviceTime last_start{};
};

struct Command {
  std::shared_ptr<Queue> queue{};
  std::shared_ptr<const NamedEvent> span{};
  uint64_t flow = 0;
  uint32_t recording = 0;  // The number of the device's recording in which it was submitted.
  bool expected = false;   // Its lane counts it as lost unless it is written.
  // Around the submitting call.
  MachineTime before{};
  MachineTime after{};
  MachineTime seen_over{};  // When it was first known to have ended.
};

// The first of `count` flow ids that no other source has. They stay below 2^53, for JSON.
uint64_t take_flows(uint64_t count = 1);

}  // namespace hvtrace::coproc
