#pragma once

#include "vm/vm.hpp"

namespace hvtrace {

// A VM that is seen from the host alone, with no agent and no libvirt:
//   pid:N   qmp:PATH
// Null if `address` starts with neither word. `name` may be empty. Throws UsageError or Error.
Task<std::unique_ptr<Vm>> open_bare_vm(EventLoop& loop, const std::string& name, const std::string& address);

}  // namespace hvtrace
