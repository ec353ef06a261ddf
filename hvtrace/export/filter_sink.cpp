#include "export/filter_sink.hpp"

#include <algorithm>

#include "record/markers.hpp"

namespace hvtrace {

void FilterSink::write(const SharedBatch& batch) {
  catalog_ = batch->catalog;
  while (machines_.size() < catalog_.machines().size()) {
    machines_.push_back(
        {EventFilter(EventFilter::for_machine(patterns_, catalog_.machines()[machines_.size()].name))});
  }
  kept_.pass_definitions(*batch, out_);
  out_.write_side(choose(batch->side));
  out_.forward(batch, choose(batch->events), batch->horizon);
}

FilterSink::Verdict FilterSink::judge(const EventFilter& filter, const Schema& schema) const {
  const bool passes = filter.passes(schema.category, schema.name, true);
  if (is_marker(schema)) return passes || !filter_markers_ ? Verdict::kKeepMarker : Verdict::kDrop;
  return passes ? Verdict::kKeep : Verdict::kDrop;
}

std::span<const Event> FilterSink::choose(std::span<const Event> events) {
  // Nothing is copied until an event is dropped.
  bool all = true;
  for (const Event& event : events) {
    const SourceInfo& source = catalog_.source_of(event.lane);
    Machine& machine = machines_[raw(source.machine)];
    if (raw(event.schema) >= machine.verdicts.size()) machine.verdicts.resize(catalog_.schemas().size());
    Verdict& verdict = machine.verdicts[raw(event.schema)];
    if (verdict == Verdict::kUnknown) verdict = judge(machine.filter, catalog_.schema(event.schema));
    if (verdict == Verdict::kKeep) kept_.count(source.id);
    if (verdict == Verdict::kDrop) {
      if (std::exchange(all, false)) chosen_.assign(events.data(), &event);
    } else if (!all) {
      chosen_.push_back(event);
    }
  }
  return all ? events : chosen_;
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
