#pragma once

#include "vm/vm.hpp"

namespace hvtrace {

// A VM that is given by the way to its agent:
//   unix:PATH[,qmp=PATH]   vsock:CID[:PORT][,qmp=PATH]   vsock:PATH[:PORT]
// Null if `address` starts with neither word. `name` may be empty. Throws UsageError or Error.
Task<std::unique_ptr<Vm>> open_socket_vm(EventLoop& loop, const std::string& name,
                                         const std::string& address);

}  // namespace hvtrace
