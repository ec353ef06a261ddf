// How the records of one event begin or end a slice of --slice.
#pragma once

#include "query/slice_spec.hpp"
#include "record/catalog.hpp"

namespace hvtrace::query {

// The argument that names a system call.
inline constexpr std::string_view kCallField = "call";

class SliceEdge {
 public:
  // Empty unless `event` is at that end of the slice and has its key. `kind` is kBegin or kEnd. With no
  // `machine`, an event of any machine will do.
  static std::optional<SliceEdge> find(const SliceSpec& slice, EventKind kind, const Schema& event,
                                       const std::string* machine = nullptr);

  // Of the begins or ends that it makes.
  const Schema& schema() const { return schema_; }

  // These take a record of the event, and its schema. `values` points into it and into this edge.
  void append_values(const Event& event, const Schema& shape, std::vector<Value>& values) const;
  void append_key(const Event& event, const Schema& shape, std::string& key) const;
  // The thread's stack pointer, or 0 if the event does not tell.
  uint64_t frame_of(const Event& event) const { return frame_ ? event.payload[*frame_] : 0; }

 private:
  void take_field(const Schema& event, size_t index, const std::string& name);

  Schema schema_;
  std::string call_;            // If it is not empty, it is the first field.
  std::vector<size_t> fields_;  // The others, in the event.
  std::vector<size_t> key_;
  std::optional<size_t> frame_;
};

Value value_of(const Event& event, const Schema& shape, size_t field);

// `catalog` with the begins and ends that these slices could add to it, for checking the names in patterns
// and expressions. Its new ids are not those of a SliceSink.
Catalog with_slice_schemas(Catalog catalog, std::span<const SliceSpec> slices);

// A sentence for each slice that the catalog's events cannot make, and for each field that they lack.
std::vector<std::string> slice_problems(const Catalog& catalog, std::span<const SliceSpec> slices);

}  // namespace hvtrace::query
