// LTTng's modules give the kernel's events names and fields of their own. This spells them as the kernel
// does.
#pragma once

#include "import/ctf/fields.hpp"
#include "import/stage.hpp"

namespace hvtrace::import::ctf {

// For the stream of one CPU.
class LttngKernel {
 public:
  LttngKernel(Stage& stage, MachineId machine, const bt_stream_class* events);

  // Starts the draft, with all of the payload.
  void start(Draft& draft, std::string_view name, const bt_field* payload, Stamp stamp);
  // Events are missing here.
  void forget() { *this = LttngKernel(*stage_, machine_, sees_timers_); }

  // The thread on the CPU, as of the latest switch.
  Tid running() const { return running_; }

 private:
  LttngKernel(Stage& stage, MachineId machine, bool sees_timers)
      : stage_(&stage), machine_(machine), sees_timers_(sees_timers) {}

  void add_value(Draft& draft, std::string name, const bt_field* field, const bt_field* payload) const;
  void follow_context(const Draft& draft);
  void learn_process(const bt_field* payload, Stamp stamp) const;

  Stage* stage_;
  MachineId machine_;
  bool sees_timers_;  // Their interrupts are recorded, so a wake-up outside any is a thread's.
  Tid running_ = kNoTid;
  bool in_interrupt_ = false;
  bool in_softirq_ = false;
};

}  // namespace hvtrace::import::ctf
