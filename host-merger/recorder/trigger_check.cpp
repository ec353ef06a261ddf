#include "recorder/trigger_check.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "model/slices.hpp"
#include "model/stacks.hpp"
#include "query/outlook.hpp"
#include "query/slice_spec.hpp"
#include "query/wait_sink.hpp"
#include "record/markers.hpp"
#include "sources/kernel/event_sets.hpp"
#include "sources/kernel/probe_spec.hpp"
#include "vm/finder.hpp"

namespace hvtrace {
namespace {

bool is_of_kernel(const std::string& pattern) {
  return find_kernel_pattern(EventFilter({pattern})).has_value();
}

// Whether a VM of this address could go by the name.
bool may_be_called(const VmAddress& vm, const std::string& name) {
  constexpr size_t kUuidDigits = 32;
  if (!vm.name.empty()) return vm.name == name;
  return vm.place.find(':') != std::string::npos || vm.place.size() >= kUuidDigits ||
         parse_integer<uint32_t>(vm.place) || Pattern(vm.place + "/*").covers_machine(name);
}

class TriggerCheck {
 public:
  TriggerCheck(const SessionConfig& session, const std::string& condition)
      : session_(session),
        request_(session.sources),
        condition_(condition),
        slices_(query::parse_slices(request_.slices)) {
    for (const query::SliceSpec& slice : slices_) add(slice);
    for (const std::string& probe : request_.probes)
      prospects_.push_back({probe_event_name(probe), "", false});
    for (const std::string& name : query::texts_compared_with(condition_, query::Property::Key::kName))
      add_named(name);
    prospects_.push_back({"", "", has_programs()});
    for (const std::string& machine : query::texts_compared_with(condition_, query::Property::Key::kMachine))
      check_machine(machine);
  }

  // Why the condition cannot hold, or nothing.
  std::string problem() const {
    if (may_hold(prospects_)) return {};
    if (!causes_.empty()) return causes_.front();
    std::vector<query::Prospect> wider = prospects_;
    for (query::Prospect& prospect : wider) prospect.lasts = true;
    if (may_hold(wider))
      return "the events that it is about have no duration; make slices of them with --slice";
    for (query::Prospect& prospect : wider) prospect.fields.reset();
    if (may_hold(wider))
      return "it asks for an argument that the slice does not have; add FIELD=VALUE to --slice";
    return "no event that is recorded can meet all its terms; check them";
  }

 private:
  bool may_hold(const std::vector<query::Prospect>& prospects) const {
    return std::any_of(prospects.begin(), prospects.end(), [&](const query::Prospect& prospect) {
      return query::may_hold(condition_, prospect, absent_);
    });
  }

  void add(const query::SliceSpec& slice) {
    query::Prospect& prospect = prospects_.emplace_back(query::Prospect{slice.event_name()});
    if (slice.probes.empty()) return;
    prospect.machine = slice.machine;
    std::vector<std::string>& fields = prospect.fields.emplace(1, std::string(kMissedEndField));
    if (!request_.stacks.empty()) fields.emplace_back("stack");
    for (const query::SliceSpec::Probe& probe : slice.probes) {
      for (const std::string& argument : parse_probe(probe.written).arguments)
        fields.push_back(argument.substr(0, argument.find('=')));
    }
  }

  // Whether the patterns let in more than the kernel's instants.
  bool has_programs() const {
    bool includes = false;
    for (const std::string& text : request_.patterns) {
      if (Pattern(text).excludes) continue;
      if (!is_of_kernel(text)) return true;
      includes = true;
    }
    return !includes;
  }

  bool is_enabled(const std::string& name) const {
    const size_t colon = name.find(':');
    const std::string category = colon == std::string::npos ? "" : name.substr(0, colon);
    const std::string event = name.substr(colon + 1);
    const auto matches = [&](const Pattern& pattern) { return pattern.matches(category, event); };
    const auto feeds = [&](const query::SliceSpec& slice) {
      return slice.form == query::SliceSpec::Form::kEvents &&
             (std::ranges::any_of(slice.begin.events, matches) ||
              std::ranges::any_of(slice.end.events, matches));
    };
    const auto taps = [&](const wire::DeviceSpec& device) { return matches(Pattern(device.pattern)); };
    if (category == kMarkerCategory || (request_.profile_hz > 0 && name == kSampleEvent) ||
        std::ranges::any_of(slices_, feeds) || std::ranges::any_of(request_.devices, taps)) {
      return true;
    }
    if (is_of_kernel(name) && !request_.kernel) return false;
    // The empty name stands for the guests that no pattern names.
    std::vector<std::string> machines{"host", ""};
    for (const std::string& text : request_.patterns) machines.push_back(Pattern(text).machine);
    return std::ranges::any_of(machines, [&](const std::string& machine) {
      return EventFilter(EventFilter::for_machine(request_.patterns, machine))
          .passes(category, event, !is_of_kernel(name) || in_default_set(name));
    });
  }

  void add_wait(const std::string& name, const query::WaitKinds& kinds) {
    const std::string needed = kinds.vcpus ? "sched:sched_switch" : "block:block_rq_complete";
    if (is_enabled(needed)) return prospects_.push_back({name});
    causes_.push_back("'" + name + "' is made of " + needed + ", which is not recorded; " +
                      (request_.kernel ? "add -e default" : "leave out --no-kernel"));
  }

  void add_named(const std::string& name) {
    std::vector<std::string> made;
    for (const query::Prospect& prospect : prospects_) {
      if (prospect.name == name) return;
      made.push_back(prospect.name);
    }
    if (query::WaitKinds kinds; kinds.add_named(name)) return add_wait(name, kinds);
    const bool is_slice = name.starts_with(std::string(kSliceCategory) + ":");
    const std::string shown = "'" + printable(name) + "'";
    const auto in_full =
        std::ranges::find_if(made, [&](const std::string& one) { return one.ends_with(":" + name); });
    if (in_full != made.end()) {
      causes_.push_back("no event is named " + shown + "; did you mean '" + *in_full + "'?");
    } else if (is_slice || name.starts_with(std::string(kProbeCategory) + ":")) {
      const Suggestion close = nearest(name, made);
      causes_.push_back(std::string(is_slice ? "no --slice" : "no --probe") + " makes " + shown + "; " +
                        (close.edits <= 2 ? "did you mean '" + close.text + "'?" : "add one"));
    } else if (is_enabled(name)) {
      prospects_.push_back({name, "", !is_of_kernel(name)});
    } else {
      causes_.push_back(
          shown + " is not recorded; check its spelling, and " +
          (is_of_kernel(name) && !request_.kernel ? "leave out --no-kernel" : "add it with -e"));
    }
  }

  // With no --vm, a session has whatever guests its service has.
  void check_machine(const std::string& machine) {
    const auto may_be_it = [&](const std::string& vm) { return may_be_called(VmAddress(vm), machine); };
    if (machine == "host" || session_.vms.empty() || std::ranges::any_of(session_.vms, may_be_it)) return;
    absent_.push_back(machine);
    causes_.push_back("no machine '" + printable(machine) + "' is recorded; add it with --vm");
  }

  const SessionConfig& session_;
  const wire::Start& request_;
  query::Expression condition_;
  std::vector<query::SliceSpec> slices_;
  std::vector<query::Prospect> prospects_;
  std::vector<std::string> absent_;
  std::vector<std::string> causes_;  // For each name in the condition that stands for nothing.
};

}  // namespace

std::vector<std::string> trigger_warnings(const RecordingConfig& config) {
  std::vector<std::string> warnings;
  const auto check = [&](const std::string& option, const std::string& condition) {
    const std::string problem = condition.empty() ? "" : TriggerCheck(config.session, condition).problem();
    if (!problem.empty()) warnings.push_back(option + " can never fire: " + problem);
  };
  check("--stop-on", config.storage.stop_on);
  check("--snapshot-on", config.storage.snapshot_on);
  return warnings;
}

}  // namespace hvtrace
