#include "query/extension.hpp"

#include "base/overloaded.hpp"

namespace hvtrace::query {

template <class Id>
Id Extension::Ids<Id>::place(Id input, size_t next_free) {
  if (raw(input) == ids.size()) ids.push_back(static_cast<Id>(next_free));
  differ |= ids[raw(input)] != input;
  return ids[raw(input)];
}

void Extension::renumber(Definition& definition) {
  const Catalog& out = out_.catalog();
  // Until something is added, the output shares the input's catalog, and each id is the next one.
  const bool same = !has_added_;
  std::visit(Overloaded{
                 [&](SourceInfo& info) {
                   info.id = sources_.place(info.id, same ? raw(info.id) : out.sources().size());
                 },
                 [&](LaneInfo& info) {
                   info.id = lanes_.place(info.id, same ? raw(info.id) : out.lanes().size());
                   info.source = sources_[info.source];
                 },
                 [&](SchemaInfo& info) {
                   info.id = schemas_.place(info.id, same ? raw(info.id) : out.schemas().size());
                 },
                 [&](SourceStatus& status) { status.source = sources_[status.source]; },
                 [&](ClockKnot& knot) { knot.source = sources_[knot.source]; },
                 [](const auto&) {},
             },
             definition);
}

void Extension::pass(const SharedBatch& batch) {
  if (!has_added_) out_.follow(*batch, [](Definition&) { return true; });
  for (Definition definition : batch->definitions) {
    renumber(definition);
    if (has_added_) out_.define(definition);
  }
  if (!lanes_.differ && !schemas_.differ) {
    out_.write_side(batch->side);
    return out_.share(batch->events, {batch}, batch->bytes(), batch->horizon);
  }
  const auto copies_of = [this](std::span<const Event> events) {
    std::vector<Event> copies(events.begin(), events.end());
    for (Event& event : copies) event = renumbered(event);
    return copies;
  };
  out_.write_side(copies_of(batch->side));
  const auto events = std::make_shared<const std::vector<Event>>(copies_of(batch->events));
  out_.share(*events, {batch, events}, batch->bytes() + batch->events.size_bytes(), batch->horizon);
}

SourceId Extension::add_source(SourceInfo info) {
  has_added_ = true;
  info.id = static_cast<SourceId>(catalog().sources().size());
  out_.define(info);
  add_lane(info.id, {LaneKind::kMarkers});
  return info.id;
}

LaneId Extension::add_lane(SourceId source, LaneSpec spec) {
  const auto id = static_cast<LaneId>(catalog().lanes().size());
  out_.define(LaneInfo{id, source, std::move(spec)});
  return id;
}

SchemaId Extension::add_schema(const Schema& schema) {
  has_added_ = true;
  const auto id = static_cast<SchemaId>(catalog().schemas().size());
  out_.define(SchemaInfo{id, schema});
  return id;
}

}  // namespace hvtrace::query
