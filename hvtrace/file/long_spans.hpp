// Remembers the few long spans of a block, so that a window which only those reach need not decode it again.
#pragma once

#include <optional>
#include <span>
#include <unordered_map>

#include "file/format.hpp"
#include "file/window.hpp"
#include "record/catalog.hpp"

namespace hvtrace::hvt {

// Whether it is a span that Window::linked_spans_only lets through.
bool is_linked_span(const Catalog& catalog, const Event& event);

// One span that lasts the whole trace makes its block touch every window. A reader of many windows, as `why`
// is, would decode all such blocks for each.
class LongSpans {
 public:
  // `events` are all of the block's, in order.
  void learn(const Catalog& catalog, const IndexEntry& block, std::span<const Event> events);
  // A part of the block's events, in order, that has all which matter to the window. Nothing if that is not
  // known. It is valid for as long as this object.
  std::optional<std::span<const Event>> enough_for(const IndexEntry& block, const Window& window) const;

 private:
  struct Outline {
    EventBuffer memory;
    std::span<const Event> spans;
    // Of all other records: the first start, the last end, and the last if only linked spans have a length.
    Nanos first = kNever;
    Nanos last = -kNever;
    Nanos last_linked = -kNever;
  };

  std::unordered_map<uint64_t, Outline> outlines_;  // By the block's offset.
  size_t bytes_ = 0;
};

}  // namespace hvtrace::hvt
