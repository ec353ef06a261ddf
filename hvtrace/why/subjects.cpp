#include "why/subjects.hpp"

#include <fmt/core.h>

#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "record/patterns.hpp"

namespace hvtrace::why {
namespace {

// One median slice may be odd, so this many stand for it.
constexpr size_t kTypicalSlices = 9;
constexpr size_t kMostVcpus = 256;

bool is_longer(const Subject& a, const Subject& b) { return a.at.duration > b.at.duration; }

// The slices that the user made with --slice; else a program's before a device's, requests before work that
// is done once, and a program's own before its calls to a device. Among equals, the outermost has the longest
// slice. Calls to a device and its idle gaps go by how much their worst stands out. A gap counts double,
// since a call that waited through it is no longer than it by much.
const SliceGroup* likeliest(const Census& census) {
  const auto rank = [](const std::unique_ptr<SliceGroup>& group) {
    const bool is_own = !group->is_device_call && !group->is_idle;
    const Nanos worst = group->slowest.front().at.duration;
    return std::tuple(
        group->name.starts_with("slice:"), !group->on_device, group->count >= 5, is_own,
        is_own || group->on_device ? worst : (worst - group->median()) * (group->is_idle ? 2 : 1));
  };
  return std::max_element(census.groups().begin(), census.groups().end(),
                          [&](auto& a, auto& b) { return rank(a) < rank(b); })
      ->get();
}

// Adds the slices nearest to a percentile. Among a few, the outliers would be taken too, so they come from a
// part of the sample that is `spread` percent of it.
void add_near(const SliceGroup& group, double percentile, size_t spread, const Overview& overview,
              std::vector<Subject>& chosen) {
  std::vector<SliceGroup::Sampled> sample = group.sample;
  const Nanos length{static_cast<int64_t>(group.durations.percentile(percentile))};
  const auto nearer = [&](auto& a, auto& b) {
    return abs(a.at.duration - length) < abs(b.at.duration - length);
  };
  std::stable_sort(sample.begin(), sample.end(), nearer);
  sample.resize((sample.size() * spread + 99) / 100);
  const auto is_covered = [&](const SliceGroup::Sampled& one) {
    const Period period{one.at.start, one.at.start + one.at.duration};
    return touching(overview.machine(group.machine).gaps, period).empty() &&
           touching(overview.machine(kHostMachine).gaps, period).empty();
  };
  const auto covered =
      static_cast<size_t>(std::stable_partition(sample.begin(), sample.end(), is_covered) - sample.begin());
  sample.resize(std::min(kTypicalSlices, covered > 0 ? covered : sample.size()));
  for (const SliceGroup::Sampled& one : sample)
    chosen.push_back({.at = one.at, .lane = one.lane, .name = group.name, .is_idle_gap = group.is_idle});
}

Choice choose_slices(const Survey& survey, const Question& question) {
  const Census& census = survey.census();
  Choice choice{Choice::Of::kSlices};
  if (question.group) {
    choice.groups = {census.groups().at(*question.group).get()};
  } else if (question.patterns.empty()) {
    choice.groups = {likeliest(census)};
  } else {
    for (const auto& group : census.groups()) choice.groups.push_back(group.get());
  }
  std::stable_sort(choice.groups.begin(), choice.groups.end(),
                   [](auto* a, auto* b) { return is_longer(a->slowest.front(), b->slowest.front()); });
  for (const SliceGroup* group : choice.groups)
    choice.slowest.insert(choice.slowest.end(), group->slowest.begin(), group->slowest.end());
  std::stable_sort(choice.slowest.begin(), choice.slowest.end(), is_longer);
  choice.slowest.resize(std::min(choice.slowest.size(), question.slowest));
  for (const SliceGroup* group : choice.groups) {
    const auto is_its = [&](const Subject& slice) {
      return slice.name == group->name && slice.at.machine == group->machine;
    };
    if (std::none_of(choice.slowest.begin(), choice.slowest.end(), is_its)) continue;
    add_near(*group, 50, 25, survey.overview(), choice.typical);
    add_near(*group, 5, 10, survey.overview(), choice.quick);
  }
  return choice;
}

// The part of the window in which the machine's scheduler was recorded, or else anything of the machine.
Period recorded_part(const Survey& survey, const Question& question, MachineId machine) {
  const Coverage& coverage = survey.overview().machine(machine);
  Period part = overlap({question.window.from, question.window.to}, coverage.recorded);
  if (coverage.has(kSwitches))
    part = overlap(part, Period{coverage.gaps.front().end, coverage.gaps.back().start});
  return part;
}

Choice choose_threads(const Survey& survey, const Question& question) {
  const Catalog& catalog = survey.catalog();
  // A thread's own name may have a slash, as in kworker/0:1.
  std::string_view wanted = question.thread;
  std::optional<MachineId> only;
  for (const MachineInfo& machine : catalog.machines()) {
    if (!only && question.thread.starts_with(machine.name + "/")) only = machine.id;
  }
  if (only) wanted.remove_prefix(catalog.machine(*only).name.size() + 1);
  const auto number = parse_integer<int32_t>(wanted);

  std::multimap<uint64_t, Subject, std::greater<>> busiest;
  std::set<std::string> names;
  const auto consider = [&](MachineId machine, Tid tid, const std::string& name) {
    // As with --pid, a number alone is the host's.
    if (number ? machine != only.value_or(kHostMachine) : only && machine != *only) return;
    names.insert(name);
    if (number ? tid != Tid{*number} : name != wanted) return;
    const auto found = survey.lives().find(thread_key(machine, tid));
    const Survey::ThreadLife life = found != survey.lives().end() ? found->second : Survey::ThreadLife{};
    const Period part = overlap(recorded_part(survey, question, machine), life.period);
    if (part.start < part.end)
      busiest.emplace(life.switches,
                      Subject{.at = {machine, tid, part.start, length_of(part)}, .name = "thread " + name});
  };
  for (const ThreadInfo& info : catalog.threads()) consider(info.machine, info.thread.tid, info.thread.name);
  if (const MachineId machine = only.value_or(kHostMachine);
      number && catalog.thread(machine, Tid{*number}) == nullptr &&
      survey.lives().contains(thread_key(machine, Tid{*number}))) {
    consider(machine, Tid{*number}, std::to_string(*number));
  }
  if (busiest.empty()) {
    const Suggestion close = nearest(wanted, {names.begin(), names.end()});
    throw Error(fmt::format("no thread '{}' is in that part of the trace; {}", question.thread,
                            number ? "give a guest's as MACHINE/TID"
                            : close.edits > 0 && close.edits <= 3
                                ? "did you mean '" + close.text + "'?"
                                : "`hvtrace agg FILE 'count()' --by machine,comm` lists them"));
  }
  Choice choice{Choice::Of::kThreads};
  // Threads that never ran are left out, unless there are no others.
  for (const auto& [switches, thread] : busiest) {
    if (choice.slowest.size() < question.slowest && (switches > 0 || choice.slowest.empty()))
      choice.slowest.push_back(thread);
  }
  return choice;
}

Choice choose_vcpus(const Survey& survey, const Question& question) {
  Choice choice;
  const Period part = recorded_part(survey, question, kHostMachine);
  std::set<CpuKey> seen;
  for (const VcpuInfo& info : survey.catalog().vcpus()) {
    if (info.host != kHostMachine) continue;
    if (part.start >= part.end || seen.size() == kMostVcpus || !seen.emplace(info.machine, info.index).second)
      continue;
    choice.of = Choice::Of::kVcpus;
    choice.slowest.push_back({.at = {info.machine, kNoTid, part.start, length_of(part)},
                              .vcpu = info.index,
                              .name = fmt::format("vCPU {}", info.index)});
  }
  return choice;
}

Choice choose_wait(const Wait& wait) {
  Subject subject{.at = {wait.machine, wait.submitter, wait.start, wait.duration}, .vcpu = wait.vcpu};
  if (!wait.vcpu) subject.disk = wait.disk;
  subject.name = wait.vcpu ? fmt::format("vCPU {}", *wait.vcpu) : "a disk request";
  return {.of = wait.vcpu ? Choice::Of::kVcpus : Choice::Of::kThreads, .slowest = {subject}};
}

std::string slice_names(const Catalog& catalog) {
  constexpr size_t kMostNames = 8;
  std::set<std::string> names;
  for (const Schema& schema : catalog.schemas()) {
    if (names.size() < kMostNames && (schema.kind == EventKind::kBegin || schema.kind == EventKind::kSpan))
      names.insert(schema.full_name());
  }
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : ", ") + name;
  return text;
}

}  // namespace

Choice choose_subjects(const Survey& survey, const Question& question) {
  if (question.wait) return choose_wait(*question.wait);
  if (!question.thread.empty()) return choose_threads(survey, question);
  if (!survey.census().groups().empty()) return choose_slices(survey, question);
  if (question.patterns.empty() && !question.where) return choose_vcpus(survey, question);
  const std::string names = slice_names(survey.catalog());
  throw Error(names.empty() ? "the trace has no slices; record some with --slice, or ask about a --thread"
                            : "no slice fits the question; the trace has " + names);
}

}  // namespace hvtrace::why
