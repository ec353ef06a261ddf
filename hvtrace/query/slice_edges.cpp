#include "query/slice_edges.hpp"

#include <algorithm>

#include "model/slices.hpp"
#include "record/markers.hpp"

namespace hvtrace::query {
namespace {

const SliceSpec::Edge& edge_of(const SliceSpec& slice, EventKind kind) {
  return kind == EventKind::kBegin ? slice.begin : slice.end;
}

bool is_at(const SliceSpec::Edge& edge, const Schema& event, const std::string* machine) {
  return !is_marker(event) &&
         std::any_of(edge.events.begin(), edge.events.end(), [&](const Pattern& pattern) {
           return (machine == nullptr || pattern.covers_machine(*machine)) &&
                  pattern.matches(event.category, event.name);
         });
}

// Why no event of the catalog is at this end of the slice, or nothing. Adds those that are to `events`.
std::string edge_problem(const Catalog& catalog, const SliceSpec::Edge& edge,
                         std::vector<const Schema*>& events) {
  const size_t first = events.size();
  for (const Schema& schema : catalog.schemas()) {
    const auto has_it = [&](const MachineInfo& machine) { return is_at(edge, schema, &machine.name); };
    if (std::any_of(catalog.machines().begin(), catalog.machines().end(), has_it)) events.push_back(&schema);
  }
  const std::span<const Schema* const> found = std::span(events).subspan(first);
  if (found.empty()) return "no event in the trace matches '" + edge.events.front().text + "'";
  for (const std::string& field : edge.key) {
    if (std::none_of(found.begin(), found.end(), [&](const Schema* one) { return one->find(field); }))
      return found.front()->full_name() + " has no field '" + field + "' for its key";
  }
  return {};
}

}  // namespace

std::optional<SliceEdge> SliceEdge::find(const SliceSpec& slice, EventKind kind, const Schema& event,
                                         const std::string* machine) {
  if (!is_at(edge_of(slice, kind), event, machine)) return std::nullopt;
  SliceEdge edge;
  edge.schema_ = {std::string(kSliceCategory), slice.name, kind};
  for (const std::string& name : edge_of(slice, kind).key) {
    const std::optional<size_t> index = event.find(name);
    if (!index) return std::nullopt;
    edge.key_.push_back(*index);
  }
  if (!slice.probes.empty()) edge.frame_ = event.find(kFrameField);
  const bool is_call = slice.form == SliceSpec::Form::kSystemCalls;
  if (is_call && kind == EventKind::kBegin && event.name.size() > kCallEntryPrefix.size()) {
    edge.call_ = event.name.substr(kCallEntryPrefix.size());
    edge.schema_.fields.push_back({std::string(kCallField), FieldType::kString});
  }
  for (const SliceSpec::Choice& choice : slice.fields) {
    if (const std::optional<size_t> index = event.find(choice.from))
      edge.take_field(event, *index, choice.name);
  }
  for (size_t i = 0; slice.fields.empty() && i < event.fields.size(); ++i) {
    const std::string& name = event.fields[i].name;
    if (!name.starts_with("__probe_") && !(is_call && name == "nr")) edge.take_field(event, i, name);
  }
  return edge;
}

void SliceEdge::take_field(const Schema& event, size_t index, const std::string& name) {
  // A span needs one field for its duration.
  if (schema_.fields.size() == kMaxFields - 1 || schema_.find(name) || name == kMissedEndField) return;
  Field field = event.fields[index];
  field.name = name;
  // The event itself stays the span, or the step of the flow.
  if (field.type == FieldType::kDuration) field.type = FieldType::kInt;
  if (field.type == FieldType::kFlow) field.type = FieldType::kUint;
  schema_.fields.push_back(std::move(field));
  fields_.push_back(index);
}

Value value_of(const Event& event, const Schema& shape, size_t field) {
  return has_tail(shape.fields[field].type) ? Value(event.text(shape, field)) : Value(event.payload[field]);
}

void SliceEdge::append_values(const Event& event, const Schema& shape, std::vector<Value>& values) const {
  if (!call_.empty()) values.emplace_back(std::string_view(call_));
  for (const size_t field : fields_) values.push_back(value_of(event, shape, field));
}

void SliceEdge::append_key(const Event& event, const Schema& shape, std::string& key) const {
  for (const size_t field : key_) {
    // A text's slot is its length, so no two keys read alike.
    key.append(reinterpret_cast<const char*>(&event.payload[field]), sizeof(Word));
    if (has_tail(shape.fields[field].type)) key += event.text(shape, field);
  }
}

Catalog with_slice_schemas(Catalog catalog, std::span<const SliceSpec> slices) {
  const Catalog before = catalog;
  const auto add = [&](const Schema& schema) {
    catalog.apply(SchemaInfo{SchemaId{static_cast<uint32_t>(catalog.schemas().size())}, schema});
  };
  for (const SliceSpec& slice : slices) {
    add(missed_end_schema(slice.name));
    for (const Schema& event : before.schemas()) {
      for (const EventKind kind : {EventKind::kBegin, EventKind::kEnd}) {
        if (const std::optional<SliceEdge> edge = SliceEdge::find(slice, kind, event)) add(edge->schema());
      }
    }
  }
  return catalog;
}

std::vector<std::string> slice_problems(const Catalog& catalog, std::span<const SliceSpec> slices) {
  std::vector<std::string> sentences;
  for (const SliceSpec& slice : slices) {
    std::vector<const Schema*> events;
    std::string problem = edge_problem(catalog, slice.begin, events);
    if (problem.empty()) problem = edge_problem(catalog, slice.end, events);
    if (!problem.empty()) {
      sentences.push_back(slice.event_name() + " cannot be made: " + problem);
      continue;
    }
    for (const SliceSpec::Choice& choice : slice.fields) {
      if (std::none_of(events.begin(), events.end(),
                       [&](const Schema* one) { return one->find(choice.from); }))
        sentences.push_back(slice.event_name() + " lacks '" + choice.name + "': its events have no field '" +
                            choice.from + "'");
    }
  }
  return sentences;
}

}  // namespace hvtrace::query
