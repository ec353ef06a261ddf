// One CPU's entries that cannot be reported yet, and those behind them.
#pragma once

#include <array>
#include <deque>
#include <memory>
#include <string>

#include "sources/kernel/trace_page.hpp"
#include "sources/kernel/tracepoint.hpp"

namespace hvtrace {

// The kernel writes an event's stack as an entry of its own, the next in that context: only an interrupt's
// entries can come between the two.
template <class Event>
class Backlog {
 public:
  struct Item {
    Ticks ticks;
    std::string bytes;
    Event event;
    bool awaits_stack;
    std::string stack{};
  };

  bool empty() const { return items_.empty(); }
  bool awaits_stack() const { return awaiting_ != decltype(awaiting_){}; }
  const Item& front() const { return items_.front(); }

  void push(const TraceEntry& entry, Event event, bool has_stack) {
    Item& item =
        items_.emplace_back(Item{entry.ticks, std::string(entry.bytes), std::move(event), has_stack});
    if (has_stack) awaiting_[Tracepoint::depth_of(entry.bytes)] = &item;
  }
  void pop() {
    if (front().awaits_stack) awaiting_[Tracepoint::depth_of(front().bytes)] = nullptr;
    items_.pop_front();
  }

  // The item that a stack's entry belongs to, or null.
  Item* owner_of(std::string_view stack) const {
    Item* item = awaiting_[Tracepoint::depth_of(stack)];
    return item != nullptr && Tracepoint::tid_of(item->bytes) == Tracepoint::tid_of(stack) ? item : nullptr;
  }
  // The context at this depth has moved on, so no stack is left to come from it or from one within it.
  void stop_awaiting(size_t depth) {
    for (; depth < awaiting_.size(); ++depth) {
      if (Item* item = std::exchange(awaiting_[depth], nullptr)) item->awaits_stack = false;
    }
  }

 private:
  std::deque<Item> items_;
  std::array<Item*, Tracepoint::kDepths> awaiting_{};
};

}  // namespace hvtrace
