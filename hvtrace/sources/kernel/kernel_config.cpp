#include "sources/kernel/kernel_config.hpp"

#include <algorithm>
#include <functional>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "query/slice_spec.hpp"
#include "sources/kernel/event_sets.hpp"
#include "sources/kernel/slice_request.hpp"
#include "sources/requests.hpp"

namespace hvtrace {
namespace {

// Removing one takes the kernel some tens of milliseconds.
constexpr size_t kMaxProbes = 256;

template <class Item>
void add_once(std::vector<Item>& items, Item item) {
  if (std::find(items.begin(), items.end(), item) == items.end()) items.push_back(std::move(item));
}

std::string any_condition(std::span<const wire::Start> requests) {
  std::string all;
  for (const wire::Start& request : requests) {
    if (request.where.empty()) return {};
    all += (all.empty() ? "(" : " || (") + request.where + ")";
  }
  return all;
}

}  // namespace

void KernelConfig::combine(std::span<const wire::Start> requests, wire::Start& all) {
  std::vector<wire::Start> users;
  std::copy_if(requests.begin(), requests.end(), std::back_inserter(users), [](const wire::Start& request) {
    return request.kernel || !request.devices.empty() || !request.probes.empty();
  });
  all.kernel = std::any_of(users.begin(), users.end(), std::mem_fn(&wire::Start::kernel));
  all.trace_self = std::any_of(users.begin(), users.end(), std::mem_fn(&wire::Start::trace_self));
  all.devices = union_of(requests, &wire::Start::devices);
  all.probes = union_of(requests, &wire::Start::probes);
  all.stacks = union_of(requests, &wire::Start::stacks);
  all.cpus = widest_of(users, &wire::Start::cpus);
  all.where = any_condition(users);
}

void KernelConfig::permit(const wire::Start& wanted, const Permission& permission, wire::Start& granted,
                          std::vector<std::string>& warnings) {
  // A probe reads any memory, and can crash a program that is not the client's.
  if (!wanted.probes.empty() && permission.level < Permission::Level::kEverything)
    throw NotPermitted("the service takes --probe from root alone");
  if (!wanted.slices.empty() && permission.level < Permission::Level::kEverything)
    throw NotPermitted("the service takes --slice from root alone");
  // Guests get their probes before the host has checked any.
  for (const std::string& probe : wanted.probes) parse_probe(probe);
  for (const query::SliceSpec& slice : query::parse_slices(wanted.slices)) check_slice(slice.text);
  if (permission.level >= Permission::Level::kAllData) return;
  const EventFilter filter(EventFilter::for_machine(wanted.patterns, "host"));
  if (!wanted.devices.empty() || !wanted.stacks.empty() || (wanted.kernel && find_kernel_pattern(filter)))
    throw NotPermitted(permission.reason);
  if (wanted.kernel && filter.passes("sched", "sched_switch", true))
    warnings.push_back("recording without kernel events: " + permission.reason);
  granted.kernel = false;
}

KernelConfig::KernelConfig(const wire::Start& request)
    : filter(request.kernel ? EventFilter(request.patterns).for_kernel() : EventFilter()),
      stacks(request.stacks),
      buffer_bytes(buffer_bytes_of(request)),
      trace_self(request.trace_self) {
  for (const uint32_t cpu : request.cpus) add_once(cpus, cpu);
  for (const std::string& text : request.probes) {
    ProbeSpec probe = parse_probe(text);
    const auto clashes = [&](const ProbeSpec& other) { return other.name == probe.name && other != probe; };
    if (std::any_of(probes.begin(), probes.end(), clashes))
      throw Error("two different probes are named '" + probe.name + "'; put another NAME= before one");
    add_once(probes, std::move(probe));
    if (probes.size() > kMaxProbes) throw Error("there are more than 256 probes; give fewer");
  }
  for (const wire::DeviceSpec& device : request.devices) {
    if (!device.clock.valid())
      throw Error("the clock of device '" + device.name + "' is impossible; check rate= and bits=");
    add_once(devices, device);
  }
  for (const wire::MachineProcess& process : request.processes) add_once(processes, process.pid);
  try {
    if (!request.where.empty()) condition.emplace(request.where);
  } catch (const UsageError&) {
    // The condition only saves work. Those of several sessions may be too long together.
  }
}

void KernelConfig::choose_from(std::vector<std::string> tracepoints) {
  available = std::move(tracepoints);
  chosen = select_tracepoints(filter, available);
  check_spelling(stacks, available);
}

std::string KernelConfig::demand() const {
  if (!probes.empty()) return probes.front().title();
  if (const auto pattern = find_kernel_pattern(filter)) return pattern->text;
  return !devices.empty() ? devices.front().pattern : "";
}

bool KernelConfig::wants_stack(const Schema& schema) const {
  return stacks.passes(schema.category, schema.name, in_default_set(schema.full_name()));
}

std::vector<std::string> KernelConfig::in_vain() const {
  std::vector<std::string> warnings;
  for (const Pattern& pattern : stacks.patterns()) {
    const auto matches = [&](const std::string& name) {
      return pattern.matches(name.substr(0, name.find(':')), name.substr(name.find(':') + 1));
    };
    if (!pattern.excludes && std::any_of(available.begin(), available.end(), matches) &&
        std::none_of(chosen.begin(), chosen.end(), matches)) {
      warnings.push_back("--stack '" + pattern.text +
                         "' is for events that are not recorded; add them with -e");
    }
  }
  for (const Pid pid : processes) {
    const std::string number = std::to_string(raw(pid));
    const std::string status = read_file("/proc/" + number + "/status").value_or("");
    const std::string process(word_after(status, "Tgid:"));
    if (process.empty()) {
      warnings.push_back("there is no process " + number);
    } else if (process != number) {
      warnings.push_back(number + " is a thread; give --pid its process, " + process);
    }
  }
  return warnings;
}

}  // namespace hvtrace
