#include "query/where_sink.hpp"

#include "record/markers.hpp"

namespace hvtrace::query {

Judge::Judge(Expression condition, const Catalog& catalog, size_t max_depth)
    : condition_(std::move(condition)),
      catalog_(catalog),
      halves_differ_(condition_.uses(Property::Key::kKind) || condition_.uses(Property::Key::kTs)),
      needs_duration_(condition_.uses(Property::Key::kDur)),
      open_(catalog, max_depth) {}

bool Judge::waits_for_ends() const {
  return std::any_of(catalog_.schemas().begin(), catalog_.schemas().end(), [&](const Schema& schema) {
    return schema.kind == EventKind::kEnd && (needs_duration_ || condition_.uses_argument_of(schema));
  });
}

Judge::Verdict Judge::judge(const Event& event) {
  const EventKind kind = catalog_.schema(event.schema).kind;
  if (kind == EventKind::kBegin) {
    const bool passes = !needs_duration_ && condition_.matches({catalog_, event});
    Note& note = open_.begin(stack_of(catalog_, event), event.schema);
    note.begin.assign(event);
    note.passed = passes;
    note.begins_before = begins_++;
    return {passes};
  }
  const auto* slice =
      kind == EventKind::kEnd ? open_.end(stack_of(catalog_, event), event.schema).slice : nullptr;
  if (slice == nullptr) return {condition_.matches({catalog_, event})};
  const Event begin = slice->note.begin.get();
  const bool begin_passes = slice->note.passed || condition_.matches({catalog_, begin, &event});
  const bool end_passes = halves_differ_ ? condition_.matches({catalog_, event, &begin}) : begin_passes;
  if (slice->note.passed || !begin_passes) return {end_passes};
  return {end_passes, begin, slice->note.begins_before};
}

void WhereSink::write(const SharedBatch& batch) {
  catalog_ = batch->catalog;
  kept_.pass_definitions(*batch, out_);
  out_.write_side(choose(batch->side));
  out_.forward(batch, choose(batch->events), batch->horizon);
}

void WhereSink::release(Event begin, uint64_t begins_before) {
  if (first_pass_) {
    passing_begins_.resize(begins_);
    passing_begins_[begins_before] = true;
  } else if (!known_to_pass(begins_before)) {
    begin.route = Route::kDeferred;
    kept_.count(catalog_.lane(begin.lane).source);
    out_.write_side({&begin, 1});
  }
}

std::span<const Event> WhereSink::choose(std::span<const Event> events) {
  chosen_.clear();
  for (const Event& event : events) {
    const Schema& schema = catalog_.schema(event.schema);
    const bool marker = is_marker(schema);
    const bool passes_anyway =
        schema.kind == EventKind::kBegin ? known_to_pass(begins_++) : marker && !filter_markers_;
    const Judge::Verdict verdict = judge_.judge(event);
    if (verdict.begin) release(*verdict.begin, verdict.begins_before);
    if (!verdict.passes && !passes_anyway) continue;
    chosen_.push_back(event);
    if (!marker) kept_.count(catalog_.lane(event.lane).source);
  }
  return chosen_;
}

}  // namespace hvtrace::query
