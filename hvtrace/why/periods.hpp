// Cutting a period of time by a list of others. Each instant goes to exactly one callback, which is what
// makes a path tile its slice.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "model/vm_facts.hpp"

namespace hvtrace::why {

constexpr Nanos length_of(const Period& period) { return period.end - period.start; }

// Empty, and possibly of negative length, if they do not meet.
template <class Other>
constexpr Period overlap(const Period& period, const Other& other) {
  return {std::max(period.start, other.start), std::min(period.end, other.end)};
}

// Those that meet `period`. The items have a start and an end, are in order, and do not overlap.
template <class Item>
std::span<const Item> touching(const std::vector<Item>& items, Period period) {
  const auto first = std::partition_point(items.begin(), items.end(),
                                          [&](const Item& item) { return item.end <= period.start; });
  return {first, std::partition_point(first, items.end(),
                                      [&](const Item& item) { return item.start < period.end; })};
}

// Null if none holds that instant.
template <class Item>
const Item* item_at(const std::vector<Item>& items, Nanos time) {
  const std::span<const Item> found = touching(items, {time, time + 1ns});
  return found.empty() ? nullptr : &found.front();
}

// Calls `covered(part, item)` and `bare(part)` in order of time, never for an empty part.
template <class Item, class Covered, class Bare>
void overlay(Period period, const std::vector<Item>& items, const Covered& covered, const Bare& bare) {
  for (const Item& item : touching(items, period)) {
    const Period part = overlap(period, item);
    if (part.start >= part.end) continue;
    if (part.start > period.start) bare(Period{period.start, part.start});
    covered(part, item);
    period.start = part.end;
  }
  if (period.start < period.end) bare(period);
}

// Calls `before` and `after` with the two sides of `time`, if they are not empty.
template <class Before, class After>
void cut_at(Period period, Nanos time, const Before& before, const After& after) {
  time = std::clamp(time, period.start, period.end);
  if (time > period.start) before(Period{period.start, time});
  if (time < period.end) after(Period{time, period.end});
}

// Makes items fit for overlay(). Where two overlap, the earlier keeps the time.
template <class Item>
void flatten(std::vector<Item>& items) {
  std::stable_sort(items.begin(), items.end(),
                   [](const Item& a, const Item& b) { return a.start < b.start; });
  Nanos reached = -kNever;
  for (Item& item : items) {
    item.start = std::max(item.start, reached);
    reached = std::max(reached, item.end);
  }
  std::erase_if(items, [](const Item& item) { return item.start >= item.end; });
}

}  // namespace hvtrace::why
