#include "sources/facts/disks.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <set>

#include "base/files.hpp"
#include "base/text.hpp"
#include "sources/facts/mounts.hpp"

namespace hvtrace {
namespace {

// Of a device's folder in /sys. DiskId{0} if there is no such folder.
DiskId disk_id_in(const std::string& folder) {
  const std::string text = read_line(folder + "/dev");
  const auto numbers = split(text, ":");
  if (numbers.size() != 2) return DiskId{0};
  const auto number = [&](size_t index) { return parse_integer<uint32_t>(numbers[index]).value_or(0); };
  return DiskId{number(0) << 20 | number(1)};
}

DiskId whole_disk_under(const std::string& folder) {
  if (::access((folder + "/partition").c_str(), F_OK) == 0) return whole_disk_under(folder + "/..");
  const std::string parts = folder + "/slaves/";
  std::set<DiskId> below;
  for (const std::string& part : list_folder(parts)) below.insert(whole_disk_under(parts + part));
  return below.size() == 1 ? *below.begin() : disk_id_in(folder);
}

DiskId whole_disk_under(uint32_t major, uint32_t minor) {
  return whole_disk_under("/sys/dev/block/" + std::to_string(major) + ":" + std::to_string(minor));
}

}  // namespace

std::vector<DiskName> list_disks() {
  std::vector<DiskName> disks;
  for (const std::string& name : list_folder("/sys/block")) {
    const std::string folder = "/sys/block/" + name;
    if (read_line(folder + "/size") == "0") continue;
    if (const DiskId id = disk_id_in(folder); id != DiskId{0}) disks.push_back({id, name});
  }
  return disks;
}

DiskId disk_holding(const std::string& path) {
  struct statx file {};
  if (::statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE | STATX_MNT_ID, &file) != 0)
    return DiskId{0};
  if (S_ISBLK(file.stx_mode)) return whole_disk_under(file.stx_rdev_major, file.stx_rdev_minor);
  if (file.stx_dev_major != 0) return whole_disk_under(file.stx_dev_major, file.stx_dev_minor);
  // Btrfs gives its files a made-up device, but its mount names a real one.
  if ((file.stx_mask & STATX_MNT_ID) == 0) return DiskId{0};
  for (const Mount& mount : read_mounts()) {
    struct stat device {};
    if (mount.id == file.stx_mnt_id && mount.source.starts_with("/dev/") &&
        ::stat(mount.source.c_str(), &device) == 0 && S_ISBLK(device.st_mode))
      return whole_disk_under(major(device.st_rdev), minor(device.st_rdev));
  }
  return DiskId{0};
}

}  // namespace hvtrace
