#include "vm/hypervisor_process.hpp"

#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/vfs.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/files.hpp"
#include "base/processes.hpp"
#include "base/text.hpp"

namespace hvtrace {
namespace {

constexpr const char* kDebugfs = "/sys/kernel/debug";

std::string proc_of(Pid process) { return "/proc/" + std::to_string(raw(process)); }

// QEMU's "CPU 3/KVM", Firecracker's "fc_vcpu 3", Cloud Hypervisor's "vcpu3".
std::optional<uint32_t> vcpu_id_in(std::string_view name) {
  if (name.ends_with("/KVM") || name.ends_with("/TCG")) name.remove_suffix(4);
  for (const std::string_view prefix : {"CPU ", "fc_vcpu ", "vcpu"}) {
    if (name.starts_with(prefix)) return parse_integer<uint32_t>(name.substr(prefix.size()));
  }
  return std::nullopt;
}

template <class Value>
std::vector<Value> values_of(const std::map<uint32_t, Value>& by_id) {
  std::vector<Value> values;
  values.reserve(by_id.size());
  for (const auto& [id, value] : by_id) values.push_back(value);
  return values;
}

}  // namespace

Pid find_process(const std::function<bool(const std::vector<std::string_view>&)>& matches) {
  for (const std::string& name : list_folder("/proc")) {
    const auto pid = parse_integer<int32_t>(name);
    if (pid && matches(split(read_file(proc_of(Pid{*pid}) + "/cmdline").value_or(""), {"\0", 1})))
      return Pid{*pid};
  }
  return kNoPid;
}

std::optional<Nanos> start_time_of(Pid process) {
  // It is the 20th field after the name, which may itself hold anything.
  const std::string stat = read_file(proc_of(process) + "/stat").value_or("");
  const auto fields = split(std::string_view(stat).substr(stat.rfind(')') + 1), " ");
  const auto ticks = fields.size() > 19 ? parse_integer<int64_t>(fields[19]) : std::nullopt;
  return ticks ? std::optional(*ticks * (Nanos{1s} / ::sysconf(_SC_CLK_TCK))) : std::nullopt;
}

bool uses_kvm(Pid process) {
  const std::string descriptors = proc_of(process) + "/fd/";
  const std::string tasks = proc_of(process) + "/task/";
  const auto any_in = [](const std::string& folder, auto holds) {
    const auto names = list_folder(folder);
    return std::any_of(names.begin(), names.end(),
                       [&](const std::string& name) { return holds(folder + name); });
  };
  std::error_code unreadable;
  // Another user's descriptors are closed to us, but its threads' names are not.
  return any_in(tasks, [](const std::string& task) { return read_line(task + "/comm").ends_with("/KVM"); }) ||
         any_in(descriptors, [&](const std::string& fd) {
           return std::filesystem::read_symlink(fd, unreadable) == "anon_inode:kvm-vm";
         });
}

std::vector<std::string> find_vcpu_debug_folders(Pid process) {
  if (::geteuid() != 0 || !uses_kvm(process)) return {};
  struct statfs info {};
  if (::statfs(kDebugfs, &info) != 0 || info.f_type != DEBUGFS_MAGIC) {
    ::mount("nodev", kDebugfs, "debugfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr);
  }
  const std::string all = std::string(kDebugfs) + "/kvm/";
  std::map<uint32_t, std::string> folders;
  for (const std::string& vm : list_folder(all)) {
    // Named after the thread that made the VM, which need not be the main one.
    if (::access((proc_of(process) + "/task/" + vm.substr(0, vm.find('-'))).c_str(), F_OK) != 0) continue;
    const std::string folder = all + vm + "/";
    for (const std::string& entry : list_folder(folder)) {
      if (const auto id = vcpu_id_in(entry)) folders[*id] = folder + entry;
    }
  }
  return values_of(folders);
}

std::vector<Tid> find_vcpu_threads(Pid process) {
  std::map<uint32_t, Tid> named;
  const std::string tasks = proc_of(process) + "/task/";
  for (const std::string& task : list_folder(tasks)) {
    // A thread that a vCPU starts inherits its name, and is younger.
    const Tid thread{parse_integer<int32_t>(task).value_or(0)};
    const auto id = vcpu_id_in(read_line(tasks + task + "/comm"));
    if (id && (!named.contains(*id) || thread < named[*id])) named[*id] = thread;
  }
  std::vector<Tid> from_kvm;
  for (const std::string& folder : find_vcpu_debug_folders(process)) {
    const int32_t thread = parse_integer<int32_t>(read_line(folder + "/pid")).value_or(0);
    if (thread <= 0) return values_of(named);
    from_kvm.push_back(Tid{thread});
  }
  return from_kvm.empty() ? values_of(named) : from_kvm;
}

std::string cgroup_of_hypervisor(Pid process) {
  std::string path = cpu_cgroup_of(Tid{raw(process)}).path;
  if (path.ends_with("/emulator")) path.erase(std::max<size_t>(1, path.rfind('/')));
  return path;
}

std::vector<ThreadName> read_threads(Pid process, const std::function<bool(Tid)>& wanted) {
  std::vector<ThreadName> threads;
  const std::string tasks = proc_of(process) + "/task/";
  for (const std::string& task : list_folder(tasks)) {
    const Tid tid{parse_integer<int32_t>(task).value_or(0)};
    if (!wanted(tid)) continue;
    std::string name = read_line(tasks + task + "/comm");
    if (std::optional<Lineage> lineage = lineage_of(tid))
      threads.push_back({tid, process, std::move(name), lineage->parent, std::move(lineage->cgroup)});
  }
  return threads;
}

std::vector<TscRule> read_tsc_rules(const std::vector<std::string>& vcpu_folders) {
  std::vector<TscRule> rules;
  if (vcpu_folders.empty()) return rules;
  // The kernel withdraws this clock when it finds that the counters differ.
  const std::string clocks = read_line("/sys/devices/system/clocksource/clocksource0/available_clocksource");
  const auto names = split(clocks, " ");
  if (std::find(names.begin(), names.end(), "tsc") == names.end()) return rules;
  for (const std::string& folder : vcpu_folders) {
    const auto offset = parse_integer<int64_t>(read_line(folder + "/tsc-offset"));
    if (!offset) continue;
    TscRule rule{static_cast<uint64_t>(*offset)};
    // These two are absent where the processor cannot scale.
    const auto ratio = parse_integer<uint64_t>(read_line(folder + "/tsc-scaling-ratio"));
    const auto bits = parse_integer<uint32_t>(read_line(folder + "/tsc-scaling-ratio-frac-bits"));
    if (ratio > 0U && bits && *bits <= 48) rule = {rule.offset, *ratio, *bits};
    rules.push_back(rule);
  }
  return rules;
}

}  // namespace hvtrace
