// What the configurations of all kinds of source have in common.
#pragma once

#include <algorithm>
#include <span>

#include "ring/arena.hpp"
#include "wire/messages.hpp"

namespace hvtrace {

// The size of each CPU's buffer, and of each thread's ring.
inline size_t buffer_bytes_of(const wire::Start& request) {
  return std::bit_ceil(std::clamp<size_t>(request.buffer_bytes, kMinRingBytes, kMaxRingBytes));
}

// Each item that any request has, once.
template <class Item>
std::vector<Item> union_of(std::span<const wire::Start> requests, std::vector<Item> wire::Start::*list) {
  std::vector<Item> all;
  for (const wire::Start& request : requests) {
    for (const Item& item : request.*list) {
      if (std::find(all.begin(), all.end(), item) == all.end()) all.push_back(item);
    }
  }
  return all;
}

// The same, for a list in which empty means all.
template <class Item>
std::vector<Item> widest_of(std::span<const wire::Start> requests, std::vector<Item> wire::Start::*list) {
  const auto takes_all = [list](const wire::Start& request) { return (request.*list).empty(); };
  if (std::any_of(requests.begin(), requests.end(), takes_all)) return {};
  return union_of(requests, list);
}

}  // namespace hvtrace
