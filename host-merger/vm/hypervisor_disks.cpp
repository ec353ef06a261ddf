#include "vm/hypervisor_disks.hpp"

#include <filesystem>
#include <map>

#include "base/files.hpp"
#include "base/text.hpp"
#include "sources/facts/disks.hpp"

namespace hvtrace {
namespace {

using DriveOptions = std::map<std::string, std::string>;

// KEY=VALUE,... where two commas stand for one.
DriveOptions parse_drive(std::string_view text) {
  DriveOptions options;
  std::string option;
  for (size_t at = 0; at <= text.size(); ++at) {
    if (at < text.size() && (text[at] != ',' || text.substr(at, 2) == ",,")) {
      option += text[at];
      at += text[at] == ',' ? 1U : 0U;
      continue;
    }
    if (const size_t equals = option.find('='); equals != std::string::npos)
      options[option.substr(0, equals)] = option.substr(equals + 1);
    option.clear();
  }
  return options;
}

// QEMU has an old and a new name for each limit.
DiskLimit limit_among(DriveOptions& options, const std::string& unit) {
  const auto either = [&](const char* old_ending, const char* new_ending) {
    return parse_integer<uint64_t>(options[unit + old_ending])
        .value_or(parse_integer<uint64_t>(options["throttling." + unit + new_ending]).value_or(0));
  };
  return {either("", "-total"), either("_rd", "-read"), either("_wr", "-write")};
}

// A daemon has left the folder that it was started in, so its open files are asked first.
std::string absolute_path_in(const std::string& proc, const std::string& path) {
  std::error_code unreadable;
  const std::string ending = "/" + std::filesystem::path(path).lexically_normal().string();
  const std::string descriptors = proc + "/fd/";
  for (const std::string& number : list_folder(descriptors)) {
    std::string target = std::filesystem::read_symlink(descriptors + number, unreadable);
    if (target.ends_with(ending)) return target;
  }
  const auto found = std::filesystem::canonical(proc + "/cwd/" + path, unreadable);
  return unreadable ? path : found.string();
}

}  // namespace

std::vector<VmDisk> disks_in_arguments(const std::vector<std::string_view>& arguments) {
  std::vector<VmDisk> disks;
  for (size_t at = 0; at + 1 < arguments.size() && disks.size() < kMaxVmDisks; ++at) {
    if (arguments[at] != "-drive" && arguments[at] != "--drive") continue;
    DriveOptions options = parse_drive(arguments[at + 1]);
    if (options["if"] == "pflash" || options["file"].empty()) continue;
    const std::string name = options["id"].empty() ? "drive" + std::to_string(disks.size()) : options["id"];
    disks.push_back({name, options["file"], {}, limit_among(options, "iops"), limit_among(options, "bps")});
  }
  return disks;
}

std::vector<VmDisk> disks_in_command_line(Pid process) {
  const std::string text = read_file("/proc/" + std::to_string(raw(process)) + "/cmdline").value_or("");
  return disks_in_arguments(split(text, {"\0", 1}));
}

std::vector<VmDisk> with_host_disks(std::vector<VmDisk> disks, Pid process) {
  const std::string proc = "/proc/" + std::to_string(raw(process));
  for (VmDisk& disk : disks) {
    if (disk.backing.empty()) continue;
    if (!disk.backing.starts_with('/')) disk.backing = absolute_path_in(proc, disk.backing);
    if (!disk.backing.starts_with('/')) continue;
    // The hypervisor may have mounts of its own. Only root and its own user may look through them.
    disk.host_disk = disk_holding(proc + "/root" + disk.backing);
    if (disk.host_disk == DiskId{0}) disk.host_disk = disk_holding(disk.backing);
  }
  return disks;
}

}  // namespace hvtrace
