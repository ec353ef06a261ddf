// The output of a sink that passes a stream on, and adds sources, lanes and schemas of its own.
#pragma once

#include "record/batch_builder.hpp"

namespace hvtrace::query {

// The output's ids differ from the input's once the input defines more after something has been added.
class Extension {
 public:
  explicit Extension(Sink& next) : out_(next) { out_.allow_reuse(); }

  // Takes each batch of the input.
  void pass(const SharedBatch& batch);
  // An event of the input, with the output's ids.
  Event renumbered(Event event) const {
    event.lane = lanes_[event.lane];
    event.schema = schemas_[event.schema];
    return event;
  }

  // These give the output's ids. A source comes with the lane for its markers.
  SourceId add_source(SourceInfo info);
  LaneId add_lane(SourceId source, LaneSpec spec);
  SchemaId add_schema(const Schema& schema);

  // For the added records and ledgers.
  BatchBuilder& out() { return out_; }
  const Catalog& catalog() const { return out_.catalog(); }

 private:
  template <class Id>
  struct Ids {
    Id place(Id input, size_t next_free);
    Id operator[](Id input) const { return ids[raw(input)]; }

    std::vector<Id> ids;
    bool differ = false;
  };

  void renumber(Definition& definition);

  BatchBuilder out_;
  bool has_added_ = false;
  Ids<SourceId> sources_;
  Ids<LaneId> lanes_;
  Ids<SchemaId> schemas_;
};

}  // namespace hvtrace::query
