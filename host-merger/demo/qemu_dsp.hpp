// The demo's firmware on an emulated RISC-V core, whose RAM is a file: for the demo, and for tests.
#pragma once

#include <functional>

#include "base/child.hpp"
#include "base/files.hpp"

namespace hvtrace {

// QEMU is killed with this object, or with the thread that made it.
class QemuDsp {
 public:
  // Returns once the firmware has set up its trace region. `while_booting` may throw. Throws Error.
  explicit QemuDsp(const std::function<void()>& while_booting = [] {});

  std::string memory() const { return folder_ / "memory"; }
  // As --dsp takes it.
  std::string trace_region() const;
  // Lets another user map the memory.
  void share_memory(Account account) const;
  Child& process() { return qemu_; }

 private:
  ChildOptions qemu_options() const;

  TempFolder folder_;
  Fd log_;
  Child qemu_;
};

}  // namespace hvtrace
