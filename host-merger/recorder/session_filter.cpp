#include "recorder/session_filter.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "collector/request_rules.hpp"
#include "model/stacks.hpp"
#include "record/markers.hpp"
#include "sources/facts/vm_facts.hpp"
#include "sources/kernel/event_sets.hpp"
#include "wire/requests.hpp"

namespace hvtrace {
namespace {

template <class Item>
bool contains(const std::vector<Item>& items, const Item& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

// A device that a driver's tracepoints stand for has no process.
bool is_from_kernel(const SourceInfo& source) { return source.user == kNoUid; }

}  // namespace

bool SessionFilter::Machine::has(Pid pid) const {
  const auto is_it = [&](const wire::MachineProcess& process) { return process.pid == pid; };
  return request.processes.empty() || std::any_of(request.processes.begin(), request.processes.end(), is_it);
}

bool SessionFilter::Machine::shows(const SourceInfo& source) const {
  if (source.role == SourceRole::kCollector) return true;
  if (!request.users.empty() && !contains(request.users, source.user)) return false;
  if (!is_from_kernel(source)) return has(source.pid);
  if (source.name == kProfileSource) return request.profile_hz > 0;
  const auto is_it = [&](const wire::DeviceSpec& device) { return device.name == source.name; };
  return request.kernel || !request.probes.empty() ||
         std::any_of(request.devices.begin(), request.devices.end(), is_it);
}

SessionFilter::Verdict SessionFilter::Machine::judge(const Schema& schema, bool kernel) const {
  if (!kernel)
    return filter.passes(schema.category, schema.name, true) ? Verdict::kPassesForAnyProcess
                                                             : Verdict::kFails;
  const std::string name = schema.full_name();
  if (name == kSampleEvent) return request.profile_hz > 0 ? Verdict::kPasses : Verdict::kFails;
  const auto taps = [&](const wire::DeviceSpec& device) {
    return Pattern(device.pattern).matches(schema.category, schema.name);
  };
  if (std::any_of(request.devices.begin(), request.devices.end(), taps)) return Verdict::kPassesForAnyProcess;
  const auto makes = [&](const std::string& probe) { return probe_event_name(probe) == name; };
  const bool wanted =
      std::any_of(request.probes.begin(), request.probes.end(), makes) ||
      (request.kernel && filter.for_kernel().passes(schema.category, schema.name, in_default_set(name)));
  if (!wanted) return Verdict::kFails;
  return passes_any_pid(name) ? Verdict::kPassesForAnyProcess : Verdict::kPasses;
}

SessionFilter::Machine& SessionFilter::machine(const Catalog& catalog, MachineId id) {
  while (machines_.size() <= raw(id)) {
    wire::Start request = wire::request_for(catalog.machines()[machines_.size()].name, request_);
    EventFilter filter(request.patterns);
    machines_.push_back({std::move(request), std::move(filter)});
  }
  return machines_[raw(id)];
}

bool SessionFilter::shows(const Catalog& catalog, const SourceInfo& source) {
  if (passes_all_) return true;
  if (const std::optional<std::string> vm = vm_described_by(source); vm && !shows(*vm)) return false;
  return shows(catalog.machine(source.machine).name) && machine(catalog, source.machine).shows(source);
}

bool SessionFilter::names(const Schema& schema) const {
  if (passes_all_) return true;
  const auto matches = [&](const std::string& text) {
    const Pattern pattern(text);
    return !pattern.excludes && pattern.matches(schema.category, schema.name);
  };
  return request_.users.empty() && std::any_of(request_.patterns.begin(), request_.patterns.end(), matches);
}

bool SessionFilter::passes(const Catalog& catalog, const SourceInfo& source, const Event& event) {
  if (passes_all_) return true;
  Machine& own = machine(catalog, source.machine);
  const bool kernel = is_from_kernel(source);
  std::vector<Verdict>& verdicts = kernel ? own.of_kernel : own.of_programs;
  if (raw(event.schema) >= verdicts.size()) verdicts.resize(catalog.schemas().size());
  Verdict& verdict = verdicts[raw(event.schema)];
  if (verdict == Verdict::kUnknown) verdict = own.judge(catalog.schema(event.schema), kernel);
  if (verdict == Verdict::kFails) return false;
  if (!kernel) return own.has(source.pid);
  const LaneSpec& lane = catalog.lane(event.lane).spec;
  if (lane.kind == LaneKind::kCpu && !own.request.cpus.empty() && !contains(own.request.cpus, lane.cpu))
    return false;
  return verdict == Verdict::kPassesForAnyProcess || own.request.processes.empty() ||
         own.has(catalog.pid_of(event));
}

std::optional<wire::Start> combine(const std::vector<const SessionFilter*>& filters,
                                   const std::string& machine) {
  std::vector<wire::Start> requests;
  for (const SessionFilter* filter : filters) {
    if (filter->shows(machine)) requests.push_back(wire::request_for(machine, filter->request()));
  }
  if (requests.empty()) return std::nullopt;
  return combine_requests(requests);
}

}  // namespace hvtrace
