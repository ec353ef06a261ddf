// A virtual machine, as seen from the host.
#pragma once

#include <functional>
#include <memory>

#include "machines/agent_link.hpp"
#include "sources/facts/vm_facts.hpp"

namespace hvtrace {

enum class Lifecycle : uint8_t {
  kStarted,
  kPaused,
  kResumed,
  kReset,
  kEnded,
  kArriving,        // As kStarted, for a migration to this host. It is paused until that ends.
  kAfterMigration,  // As kResumed, at the end of a migration to this host, or of one that was called off.
  kLeft,            // As kEnded, for a migration to another host.
};

// Only the loop's thread calls a Vm. Its tasks make their blocking calls on a worker of its own, in the order
// started, so a VM that hangs delays no other.
class Vm {
 public:
  virtual ~Vm() = default;

  virtual const std::string& name() const = 0;
  // As a Dialer. The first call may add a channel to the VM.
  virtual Task<Fd> dial() = 0;
  // The hypervisor's process, or kNoPid.
  virtual Task<Pid> process() = 0;
  // The vCPUs' threads in order, where the hypervisor itself has named them.
  virtual std::vector<Tid> known_vcpus() { return {}; }
  virtual Task<bool> paused() = 0;
  // Whether it is paused for a migration.
  virtual Task<bool> migrating() { co_return false; }
  // It came from another host, and so did any channel that hvtrace had added to it there.
  virtual void adopt_channel() {}
  // What it is known by on every host. Empty if there is no such thing.
  virtual std::string uuid() const { return {}; }
  // With the limits that they have now, as far as those can be known. `process` is the hypervisor's.
  virtual Task<std::vector<VmDisk>> disks(Pid process) = 0;
  // What sets its limits, for the user to look there. Empty if that is not known.
  virtual std::string manager() const { return {}; }

  virtual bool may_have_agent() const { return true; }
  // Whether the user named the VM, and not just a way to its agent. It is then worth recording without one.
  virtual bool worth_recording_alone() const { return false; }
  // Copies the agent in and starts it. Throws Error.
  virtual Task<> install_agent() = 0;
  // Undoes what it changed in the VM. Without this call the destructor does so, and blocks.
  virtual Task<> release() { co_return; }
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
