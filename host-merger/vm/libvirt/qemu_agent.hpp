// Brings hvtrace-agent into a guest through qemu-guest-agent. Using this taints the domain.
#pragma once

#include "vm/libvirt/api.hpp"

namespace hvtrace::libvirt {

class TemporaryAgent {
 public:
  // Copies the agent in and starts it. It deletes its own file, and ends with the recording, even one that is
  // killed. Throws Error, with the manual steps.
  TemporaryAgent(Domain domain, bool vsock);
  TemporaryAgent(const TemporaryAgent&) = delete;
  TemporaryAgent& operator=(const TemporaryAgent&) = delete;
  // Waits briefly for the agent to end, since qemu-guest-agent keeps a record of it until asked.
  ~TemporaryAgent();

 private:
  Domain domain_;
  int64_t pid_ = 0;
};

}  // namespace hvtrace::libvirt
