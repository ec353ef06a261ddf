#include "sources/kernel/event_buffers.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "sources/kernel/cpus.hpp"
#include "sources/kernel/fill_watch.hpp"

namespace hvtrace {
namespace {

constexpr const char* kLeastKib = "4";
// The kernel takes an empty list for all, so this stands for none: it is kthreadd, which rarely runs.
constexpr const char* kNobody = "2";
constexpr int kMaxThreadScans = 8;
// A subsystem's filter also lands on its disabled tracepoints, which may each have to wait to be rid of it.
constexpr size_t kLeastSharedFilters = 8;

std::string subsystem_of(const std::string& tracepoint) { return tracepoint.substr(0, tracepoint.find(':')); }

// Hexadecimal, in groups of 32 bits that are parted by commas.
std::string mask_of(const std::vector<uint32_t>& cpus) {
  std::vector<uint32_t> groups(1);
  for (const uint32_t cpu : cpus) {
    groups.resize(std::max<size_t>(groups.size(), cpu / 32 + 1));
    groups[cpu / 32] |= 1U << cpu % 32;
  }
  std::string mask;
  for (auto group = groups.rbegin(); group != groups.rend(); ++group) {
    std::array<char, 8> digits{};
    if (!mask.empty()) mask += ',';
    mask.append(digits.data(), std::to_chars(digits.begin(), digits.end(), *group, 16).ptr);
  }
  return mask;
}

// If there are no `processes`, all threads, with the idle one.
std::vector<std::string> threads_of(const std::vector<Pid>& processes) {
  std::vector<std::string> folders;
  std::vector<std::string> threads;
  if (processes.empty()) {
    folders = list_folder("/proc");
    threads = {"0"};
  }
  for (const Pid pid : processes) folders.push_back(std::to_string(raw(pid)));
  for (const std::string& folder : folders) {
    for (std::string& thread : list_folder("/proc/" + folder + "/task")) threads.push_back(std::move(thread));
  }
  return threads;
}

bool contains(const std::vector<uint32_t>& cpus, uint32_t cpu) {
  return std::find(cpus.begin(), cpus.end(), cpu) != cpus.end();
}

}  // namespace

EventBuffers::Part::Part(const std::string& tracefs, std::vector<uint32_t> chosen, size_t size)
    : TracefsInstance(tracefs), own_cpus(std::move(chosen)), asked_bytes(size) {
  const OnlineCpus online;
  const std::vector<uint32_t> own_online = online.among(own_cpus);
  bytes = affordable_buffer_bytes(size, own_online.size());
  set("trace_clock", "boot");
  // A full buffer then drops what is new, as every other lane does.
  set("options/overwrite", "0");
  // Kernels before 5.0 have no such file; FillWatch then falls back to a timer.
  write_file(path_ + "/buffer_percent", std::to_string(kWakePercent));
  const std::string kib = std::to_string(bytes / 1024);
  // A CPU that comes online later gets the size that all others have, or the least if they differ.
  const bool all = own_online.size() == online.among(cpus()).size();
  set("buffer_size_kb", all ? kib : kLeastKib);
  if (all) return;
  for (const uint32_t cpu : own_online) set("per_cpu/cpu" + std::to_string(cpu) + "/buffer_size_kb", kib);
}

// The kernel misses events while it empties its list of threads, so while any event is enabled the list only
// grows.
void EventBuffers::Part::limit_processes(const std::vector<Pid>& wanted) {
  const auto is_enabled = [](const auto& one) { return one.second.enabled; };
  if (std::none_of(settings.begin(), settings.end(), is_enabled)) {
    set("options/event-fork", "1");
    set("set_event_pid", wanted.empty() ? "" : kNobody);
    limited = !wanted.empty();
  }
  // A thread that is started during a scan is found by the next.
  for (int scan = 0; scan < kMaxThreadScans && limited; ++scan) {
    const std::vector<std::string> threads = threads_of(wanted);
    const std::string list = get("set_event_pid");
    const std::vector<std::string_view> lines = split(list, "\n");
    const std::set<std::string_view> listed(lines.begin(), lines.end());
    std::string missing;
    for (const std::string& thread : threads) missing += listed.contains(thread) ? "" : thread + " ";
    if (missing.empty()) break;
    append("set_event_pid", missing);
  }
}

EventBuffers::Setting& EventBuffers::Part::setting_of(const std::string& tracepoint) {
  const auto [found, is_new] = settings.try_emplace(tracepoint);
  if (is_new) found->second.filter = shared_filters[subsystem_of(tracepoint)];
  return found->second;
}

void EventBuffers::Part::share_filter(const std::string& subsystem, const Settings& wanted) {
  const std::string prefix = subsystem + ":";
  const std::string* filter = nullptr;
  size_t replaced = 0;
  for (auto one = wanted.lower_bound(prefix); one != wanted.end() && one->first.starts_with(prefix); ++one) {
    if (!one->second.enabled) continue;
    // Under another's filter, even for a moment, a tracepoint could miss events.
    if (filter != nullptr && *filter != one->second.filter) return;
    filter = &one->second.filter;
    const std::string& now = setting_of(one->first).filter;
    if (!now.empty() && now != *filter) ++replaced;
  }
  if (replaced < kLeastSharedFilters) return;
  const std::string file = path_ + "/events/" + subsystem + "/filter";
  if ((filter->empty() || !write_file(file, *filter)) && !write_file(file, "0")) return;
  shared_filters[subsystem] = *filter;
  for (auto& [tracepoint, setting] : settings) {
    if (tracepoint.starts_with(prefix)) setting.filter = *filter;
  }
}

void EventBuffers::Part::change(const std::string& tracepoint, const Setting& wanted) {
  const std::string folder = folder_of_tracepoint(tracepoint);
  Setting& now = setting_of(tracepoint);
  if (now.enabled && !wanted.enabled) set(folder + "/enable", "0");
  now.enabled &= wanted.enabled;
  // Replacing a filter waits for an RCU grace period, so a disabled tracepoint keeps its old one.
  if (wanted.enabled && now.filter != wanted.filter) {
    // A filter only saves work, so one that this kernel does not understand is left out.
    if (wanted.filter.empty() || !write_file(path_ + "/" + folder + "/filter", wanted.filter))
      set(folder + "/filter", "0");
    now.filter = wanted.filter;
  }
  if (now.stack != wanted.stack) append(folder + "/trigger", wanted.stack ? "stacktrace" : "!stacktrace");
  now.stack = wanted.stack;
  if (!now.enabled && wanted.enabled) set(folder + "/enable", "1");
  now.enabled = wanted.enabled;
  if (!now.enabled && !now.stack && now.filter == shared_filters[subsystem_of(tracepoint)])
    settings.erase(tracepoint);
}

void EventBuffers::cover(const std::string& tracefs, const std::vector<uint32_t>& cpus, size_t bytes) {
  std::vector<uint32_t> bare = cpus;
  for (const Part& part : parts_)
    std::erase_if(bare, [&](uint32_t cpu) { return contains(part.own_cpus, cpu); });
  if (!bare.empty()) parts_.emplace_back(tracefs, std::move(bare), bytes);
}

void EventBuffers::limit_cpus(const std::vector<uint32_t>& cpus) {
  for (const Part& part : parts_) {
    std::vector<uint32_t> on = part.own_cpus;
    std::erase_if(on, [&](uint32_t cpu) { return !contains(cpus, cpu); });
    part.set("tracing_cpumask", mask_of(on));
  }
}

void EventBuffers::limit_processes(const std::vector<Pid>& processes) {
  for (Part& part : parts_) part.limit_processes(processes);
}

void EventBuffers::change(const std::string& tracepoint, const Setting& wanted) {
  for (Part& part : parts_) part.change(tracepoint, wanted);
}

void EventBuffers::share_filters(const Settings& wanted) {
  std::set<std::string> subsystems;
  for (const auto& entry : wanted) subsystems.insert(subsystem_of(entry.first));
  for (Part& part : parts_) {
    for (const std::string& subsystem : subsystems) part.share_filter(subsystem, wanted);
  }
}

void EventBuffers::set_tracing(bool on) {
  for (const Part& part : parts_) part.set("tracing_on", on ? "1" : "0");
}

}  // namespace hvtrace
