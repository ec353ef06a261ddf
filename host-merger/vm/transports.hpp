// Streams towards a guest's agent. All throw Error, with the cause and the remedy.
#pragma once

#include <string>

#include "base/handles.hpp"

namespace hvtrace {

enum class VsockCid : uint32_t {};

// The host's end of a virtio-serial port.
Fd dial_unix(const std::string& path);
Fd dial_vsock(VsockCid cid, uint32_t port);
// The vsock of Firecracker and Cloud Hypervisor, whose host end is a Unix socket.
Fd dial_hybrid_vsock(const std::string& path, uint32_t port);

}  // namespace hvtrace
