#include "vm/hypervisor_process.hpp"

#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/files.hpp"
#include "base/processes.hpp"
#include "base/text.hpp"

namespace hvtrace {
namespace {

constexpr const char* kDebugfs = "/sys/kernel/debug";

std::string proc_of(Pid process) { return "/proc/" + std::to_string(raw(process)); }

std::vector<Tid> list_threads(Pid process) {
  std::vector<Tid> threads;
  for (const std::string& name : list_folder(proc_of(process) + "/task")) {
    if (const auto id = parse_integer<int32_t>(name)) threads.push_back(Tid{*id});
  }
  return threads;
}

std::string read_of_thread(Pid process, Tid thread, const char* file) {
  return read_file(proc_of(process) + "/task/" + std::to_string(raw(thread)) + "/" + file).value_or("");
}

std::string name_of_thread(Pid process, Tid thread) {
  std::string name = read_of_thread(process, thread, "comm");
  if (name.ends_with('\n')) name.pop_back();
  return name;
}

// A field of /proc/PID/stat by its number in proc(5). The second is the name, which may itself hold anything.
std::optional<int64_t> stat_field(std::string_view stat, size_t number) {
  const auto fields = split(stat.substr(stat.rfind(')') + 1), " ");
  return number - 3 < fields.size() ? parse_integer<int64_t>(fields[number - 3]) : std::nullopt;
}

// Orders threads from the oldest. Ids wrap around, so they only break ties.
std::pair<std::optional<Nanos>, Tid> birth_of(Tid thread) {
  return {start_time_of(Pid{raw(thread)}), thread};
}

// QEMU's "CPU 3/KVM", Firecracker's "fc_vcpu 3", Cloud Hypervisor's "vcpu3", crosvm's "crosvm_vcpu3" and
// kvmtool's "kvm-vcpu-3". A QEMU that emulates all vCPUs in one thread gets one track.
std::optional<uint32_t> vcpu_id_in(std::string_view name) {
  if (name == "ALL CPUs/TCG") return 0;
  if (name.starts_with("CPU ") && (name.ends_with("/KVM") || name.ends_with("/TCG")))
    return parse_integer<uint32_t>(name.substr(4, name.size() - 8));
  for (const std::string_view prefix : {"fc_vcpu ", "vcpu", "crosvm_vcpu", "kvm-vcpu-"}) {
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

// KVM has these files since Linux 6.0.
std::vector<Tid> vcpus_in_debugfs(Pid process) {
  std::vector<Tid> threads;
  for (const std::string& folder : find_vcpu_debug_folders(process)) {
    const int32_t thread = parse_integer<int32_t>(read_line(folder + "/pid")).value_or(0);
    if (thread <= 0) return {};
    threads.push_back(Tid{thread});
  }
  return threads;
}

std::vector<Tid> vcpus_by_name(Pid process) {
  std::map<uint32_t, Tid> named;
  for (const Tid thread : list_threads(process)) {
    // A thread that a vCPU starts inherits its name, and is younger.
    const auto id = vcpu_id_in(name_of_thread(process, thread));
    if (id && (!named.contains(*id) || birth_of(thread) < birth_of(named[*id]))) named[*id] = thread;
  }
  return values_of(named);
}

// The descriptor that a sleeping thread has given to the KVM_RUN ioctl.
std::optional<int> descriptor_run_by(Pid process, Tid thread) {
  constexpr std::string_view kKvmRun = "0xae80";
  const std::string call = read_of_thread(process, thread, "syscall");
  const auto words = split(call, " ");
  if (words.size() < 3 || parse_integer<int>(words[0]) != SYS_ioctl || words[2] != kKvmRun)
    return std::nullopt;
  return parse_integer<int>(words[1].substr(2), 16);
}

// For nameless threads where debugfs is absent or locked down. A halted vCPU sleeps in a call that names it.
// A busy one shows only that it has run a guest, so those get the remaining ids in the order of their age,
// and only if the two counts agree.
std::vector<Tid> vcpus_by_activity(Pid process) {
  constexpr std::string_view kVcpu = "anon_inode:kvm-vcpu:";
  constexpr size_t kGuestTimeField = 43;
  std::map<int, uint32_t> ids;
  std::map<uint32_t, Tid> threads;
  for (const auto& [number, target] : descriptors_of(process)) {
    const auto id =
        target.starts_with(kVcpu) ? parse_integer<uint32_t>(target.substr(kVcpu.size())) : std::nullopt;
    if (!id) continue;
    ids[number] = *id;
    threads[*id] = kNoTid;
  }
  if (ids.empty()) return {};
  std::set<decltype(birth_of(kNoTid))> busy;
  for (const Tid thread : list_threads(process)) {
    if (const auto id = ids.find(descriptor_run_by(process, thread).value_or(-1)); id != ids.end()) {
      threads[id->second] = thread;
    } else if (stat_field(read_of_thread(process, thread, "stat"), kGuestTimeField) > 0) {
      busy.insert(birth_of(thread));
    }
  }
  std::vector<Tid> vcpus = values_of(threads);
  if (std::count(vcpus.begin(), vcpus.end(), kNoTid) != std::ssize(busy)) return {};
  for (const auto& [started, thread] : busy) *std::find(vcpus.begin(), vcpus.end(), kNoTid) = thread;
  return vcpus;
}

// Its id in its own pid namespace, which is the last on the line.
Tid innermost_id_of(Pid process, Tid thread) {
  const std::string status = read_of_thread(process, thread, "status");
  for (const std::string_view line : split(status, "\n")) {
    if (line.starts_with("NSpid:")) return Tid{parse_integer<int32_t>(split(line, "\t").back()).value_or(0)};
  }
  return thread;
}

}  // namespace

std::vector<Pid> list_processes() {
  std::vector<Pid> processes;
  for (const std::string& name : list_folder("/proc")) {
    if (const auto id = parse_integer<int32_t>(name)) processes.push_back(Pid{*id});
  }
  return processes;
}

std::vector<Pid> find_processes(const std::function<bool(const std::vector<std::string_view>&)>& matches) {
  std::vector<Pid> processes = list_processes();
  std::erase_if(processes, [&](Pid process) {
    return !matches(split(read_file(proc_of(process) + "/cmdline").value_or(""), {"\0", 1}));
  });
  return processes;
}

std::map<int, std::string> descriptors_of(Pid process) {
  std::map<int, std::string> targets;
  const std::string folder = proc_of(process) + "/fd/";
  for (const std::string& name : list_folder(folder)) {
    std::error_code unreadable;
    std::string target = std::filesystem::read_symlink(folder + name, unreadable);
    if (!unreadable) targets[parse_integer<int>(name).value_or(0)] = std::move(target);
  }
  return targets;
}

std::optional<Nanos> start_time_of(Pid process) {
  constexpr size_t kStartTimeField = 22;
  const auto ticks = stat_field(read_file(proc_of(process) + "/stat").value_or(""), kStartTimeField);
  return ticks ? std::optional(*ticks * (Nanos{1s} / ::sysconf(_SC_CLK_TCK))) : std::nullopt;
}

bool uses_kvm(Pid process) {
  bool named_for_kvm = false;
  for (const Tid thread : list_threads(process)) {
    const std::string name = name_of_thread(process, thread);
    if (name.ends_with("/KVM") || name.ends_with("/TCG")) return name.ends_with("/KVM");
    named_for_kvm |= vcpu_id_in(name).has_value();
  }
  const std::map<int, std::string> descriptors = descriptors_of(process);
  // Another user's descriptors are closed to us. Of the hypervisors that we know, only QEMU can emulate.
  if (descriptors.empty()) return named_for_kvm;
  return std::any_of(descriptors.begin(), descriptors.end(),
                     [](const auto& descriptor) { return descriptor.second == "anon_inode:kvm-vm"; });
}

std::vector<std::string> find_vcpu_debug_folders(Pid process) {
  // KVM's ids are those of the first pid namespace. In another they could match a different VM's threads.
  if (::geteuid() != 0 || !in_first_pid_namespace() || !uses_kvm(process)) return {};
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
  for (const auto method : {vcpus_in_debugfs, vcpus_by_name, vcpus_by_activity}) {
    if (std::vector<Tid> threads = method(process); !threads.empty()) return threads;
  }
  return {};
}

std::vector<Tid> threads_known_as(Pid process, const std::vector<Tid>& ids) {
  std::vector<Tid> threads;
  if (ids.empty()) return threads;
  std::map<Tid, Tid> ours;
  for (const Tid thread : list_threads(process)) ours[innermost_id_of(process, thread)] = thread;
  for (const Tid id : ids) {
    if (const auto entry = ours.extract(id)) threads.push_back(entry.mapped());
  }
  return threads;
}

std::string cgroup_of_hypervisor(Pid process) {
  std::string path = cpu_cgroup_of(Tid{raw(process)}).path;
  if (path.ends_with("/emulator")) path.erase(std::max<size_t>(1, path.rfind('/')));
  return path;
}

std::vector<ThreadName> read_threads(Pid process, const std::function<bool(Tid)>& wanted) {
  std::vector<ThreadName> threads;
  for (const Tid tid : list_threads(process)) {
    if (!wanted(tid)) continue;
    std::string name = name_of_thread(process, tid);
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
