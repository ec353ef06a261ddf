#include "export/filter_sink.hpp"

#include <algorithm>

#include "record/markers.hpp"

namespace hvtrace {

void FilterSink::define(const Definition& definition) {
  catalog_.apply(definition);
  while (machines_.size() < catalog_.machines().size()) {
    machines_.push_back(
        {EventFilter(EventFilter::for_machine(patterns_, catalog_.machines()[machines_.size()].name))});
  }
  kept_.pass_on(definition, next_);
}

FilterSink::Verdict FilterSink::judge(MachineId machine, SchemaId schema) {
  std::vector<Verdict>& verdicts = machines_[raw(machine)].verdicts;
  if (raw(schema) >= verdicts.size()) verdicts.resize(catalog_.schemas().size());
  Verdict& verdict = verdicts[raw(schema)];
  if (verdict == Verdict::kUnknown) {
    const Schema& shape = catalog_.schema(schema);
    const bool passes = machines_[raw(machine)].filter.passes(shape.category, shape.name, true);
    if (is_marker(shape)) {
      verdict = passes || !filter_markers_ ? Verdict::kKeepMarker : Verdict::kDrop;
    } else {
      verdict = passes ? Verdict::kKeep : Verdict::kDrop;
    }
  }
  return verdict;
}

std::span<const Event> FilterSink::choose(std::span<const Event> events) {
  chosen_.clear();
  for (const Event& event : events) {
    const SourceInfo& source = catalog_.source_of(event.lane);
    const Verdict verdict = judge(source.machine, event.schema);
    if (verdict != Verdict::kDrop) chosen_.push_back(event);
    if (verdict == Verdict::kKeep) kept_.count(source.id);
  }
  return chosen_;
}

std::vector<std::string> unmatched_patterns(const std::vector<std::string>& patterns,
                                            const Catalog& catalog) {
  std::vector<std::string> unmatched;
  for (const std::string& text : patterns) {
    const Pattern pattern(text);
    const auto covered = [&](const MachineInfo& machine) { return pattern.covers_machine(machine.name); };
    const auto matched = [&](const Schema& schema) {
      return pattern.is_default() || pattern.matches(schema.category, schema.name);
    };
    if (!pattern.excludes && (std::none_of(catalog.machines().begin(), catalog.machines().end(), covered) ||
                              std::none_of(catalog.schemas().begin(), catalog.schemas().end(), matched))) {
      unmatched.push_back(text);
    }
  }
  return unmatched;
}

}  // namespace hvtrace
