// A virtual machine, as seen from the host.
#pragma once

#include <functional>
#include <memory>

#include "machines/agent_link.hpp"

namespace hvtrace {

enum class Lifecycle : uint8_t { kStarted, kPaused, kResumed, kReset, kEnded };

// All on the loop's thread. Whatever it changed in the VM is undone when it is destroyed.
class Vm {
 public:
  virtual ~Vm() = default;

  virtual const std::string& name() const = 0;
  // As a Dialer. The first call may add a channel to the VM.
  virtual Fd dial() = 0;
  // The hypervisor's process, or kNoPid.
  virtual Pid process() = 0;
  // The vCPUs' threads in order, where the hypervisor itself has named them.
  virtual std::vector<Tid> known_vcpus() { return {}; }
  virtual bool paused() { return false; }

  // Whether the user named the VM, and not just a way to its agent. It is then worth recording without one.
  virtual bool worth_recording_alone() const { return false; }
  // Copies the agent in and starts it. Any thread. Throws Error.
  virtual void install_agent();
  // What to do if the stream opens and no agent answers.
  virtual std::string silence_remedy() const = 0;

  // One line on why `link` has had no answer.
  std::string no_answer(const AgentLink& link) const {
    return name() + ": " + (link.problem().empty() ? "no agent answered" + silence_remedy() : link.problem());
  }

  // With the time of the event on the host's continuous clock, as well as it is known.
  std::function<void(Lifecycle, Nanos)> on_lifecycle = [](Lifecycle, Nanos) {};
};

}  // namespace hvtrace
