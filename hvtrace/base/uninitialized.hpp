// A vector whose resize() leaves new elements unset, for large buffers that are filled at once.
#pragma once

#include <memory>
#include <vector>

namespace hvtrace {

template <class Element>
struct UninitializedAllocator : std::allocator<Element> {
  // The standard algorithms look for this overload; all others fall back to std::construct_at.
  void construct(Element* place) { ::new (static_cast<void*>(place)) Element; }
};

template <class Element>
using UninitializedVector = std::vector<Element, UninitializedAllocator<Element>>;

}  // namespace hvtrace
