#include "recorder/ledger_notes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <span>
#include <tuple>
#include <unordered_map>

#include "base/text.hpp"
#include "record/refusals.hpp"
#include "record/status_sum.hpp"

namespace hvtrace {
namespace {

constexpr size_t kMostGroupsOfMachine = 24;

uint64_t size_of(const SourceGroup& group) {
  return std::accumulate(group.endings.begin(), group.endings.end(), uint64_t{0});
}

SourceGroup group_of(const SourceInfo& source, const SourceStatus& status) {
  SourceGroup group{&source, source.name, status};
  group.endings[raw(status.ending)] = 1;
  group.one_sided = status.clock_method == "one-sided" && status.ledger.written > 0;
  return group;
}

void add_to_group(SourceGroup& group, const SourceGroup& other) {
  add_status(group.status, other.status);
  group.status.drift_ppb = 0;
  for (size_t i = 0; i < group.endings.size(); ++i) group.endings[i] += other.endings[i];
  group.one_sided |= other.one_sided;
}

std::vector<SourceGroup> group_by_name(const Catalog& catalog, std::span<const SourceInfo* const> sources) {
  std::vector<SourceGroup> groups;
  // A program may have any name, so it is kept apart from the sources that are not programs.
  std::array<std::unordered_map<std::string_view, size_t>, 2> places;
  for (const SourceInfo* source : sources) {
    SourceGroup own = group_of(*source, catalog.status(source->id));
    const auto [place, is_new] =
        places[source->pid == kNoPid ? 0 : 1].try_emplace(source->name, groups.size());
    if (is_new || sources.size() <= kMostGroupsOfMachine) {
      groups.push_back(std::move(own));
    } else {
      add_to_group(groups[place->second], own);
    }
  }
  for (SourceGroup& group : groups) {
    if (size_of(group) > 1) group.name += " ×" + format_count(size_of(group));
  }
  return groups;
}

// Those that are not programs stay first, then those with losses, then the largest.
void join_the_least(std::vector<SourceGroup>& groups) {
  if (groups.size() <= kMostGroupsOfMachine) return;
  const auto rank = [](const SourceGroup& group) {
    return std::tuple(refusal_of(*group.first) != nullptr, group.first->pid == kNoPid,
                      group.status.ledger.lost > 0, group.status.ledger.produced);
  };
  std::stable_sort(groups.begin(), groups.end(),
                   [&](const auto& a, const auto& b) { return rank(a) > rank(b); });
  SourceGroup& rest = groups[kMostGroupsOfMachine - 1];
  for (const SourceGroup& group : std::span(groups).subspan(kMostGroupsOfMachine)) add_to_group(rest, group);
  rest.name = format_count(size_of(rest)) + " others";
  groups.resize(kMostGroupsOfMachine);
}

}  // namespace

std::vector<SourceGroup> group_sources(const Catalog& catalog) {
  std::vector<std::vector<const SourceInfo*>> by_machine(catalog.machines().size());
  for (const SourceInfo& source : catalog.sources()) by_machine[raw(source.machine)].push_back(&source);
  std::vector<SourceGroup> all;
  for (const std::vector<const SourceInfo*>& sources : by_machine) {
    std::vector<SourceGroup> groups = group_by_name(catalog, sources);
    join_the_least(groups);
    all.insert(all.end(), groups.begin(), groups.end());
  }
  return all;
}

std::vector<std::string> ledger_notes(const Catalog& catalog) {
  std::vector<std::string> notes;
  for (const SourceGroup& group : group_sources(catalog)) {
    const std::string& machine = catalog.machine(group.first->machine).name;
    if (const Refusal* refusal = refusal_of(*group.first)) {
      notes.push_back(
          fmt::format("{}: programs were turned away, and their records are missing and not counted: {}",
                      machine, refusal->explanation));
      continue;
    }
    const std::string who = machine + "/" + group.name;
    for (const Fate& fate : kFates) {
      const uint64_t count = group.status.ledger.*fate.count;
      if (count > 0)
        notes.push_back(fmt::format("{}: {} records {}", who, format_count(count), fate.explanation));
    }
    if (group.status.ending >= Ending::kVanished && group.first->role != SourceRole::kCollector) {
      const std::vector<Migration>& migrations = catalog.machine(group.first->machine).migrations;
      const bool has_left = !migrations.empty() && migrations.back().direction == Migration::Direction::kOut;
      notes.push_back(who + (has_left ? ": it migrated with the records that it had not yet delivered; the "
                                        "next host's trace has them, if that host records it"
                                      : ": how many records it had not yet delivered cannot be known"));
    }
    if (group.one_sided) {
      notes.push_back(who +
                      ": its clock is bounded on one side only; its records may be older than they appear");
    }
  }
  return notes;
}

}  // namespace hvtrace
