#include "sources/kernel/kernel_config.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "sources/kernel/event_sets.hpp"

namespace hvtrace {
namespace {

// Removing one takes the kernel some tens of milliseconds.
constexpr size_t kMaxProbes = 256;

template <class Item>
void add_once(std::vector<Item>& items, Item item) {
  if (std::find(items.begin(), items.end(), item) == items.end()) items.push_back(std::move(item));
}

}  // namespace

KernelConfig::KernelConfig(const wire::Start& request)
    : filter(request.kernel ? EventFilter(request.patterns).for_kernel() : EventFilter()),
      stacks(request.stacks) {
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
    // It only saves work, and may be several conditions that are too long together.
  }
}

void KernelConfig::choose_from(std::vector<std::string> tracepoints) {
  available = std::move(tracepoints);
  chosen = select_tracepoints(filter, available);
  check_spelling(stacks, available);
}

std::string KernelConfig::demand() const {
  if (const auto pattern = find_kernel_pattern(filter)) return pattern->text;
  return !devices.empty() ? devices.front().pattern : !probes.empty() ? probes.front().event_name() : "";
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
