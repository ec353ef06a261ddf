// This machine's disks, by the numbers that block events have for them.
#pragma once

#include "record/definitions.hpp"

namespace hvtrace {

// Those that have a size, which leaves out unused loop devices.
std::vector<DiskName> list_disks();

// The whole disk under a file or a block device, through partitions and volumes. For a volume that spans
// several disks it is the volume itself. DiskId{0} if there is none, as on NFS or tmpfs. It may block.
DiskId disk_holding(const std::string& path);

}  // namespace hvtrace
