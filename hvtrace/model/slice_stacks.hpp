// Pairs each end with its begin.
#pragma once

#include <unordered_map>
#include <vector>

#include "record/catalog.hpp"

namespace hvtrace::query {

// An event with its own copy of the payload.
class OwnedEvent {
 public:
  explicit OwnedEvent(const Event& event)
      : event_(event), words_(event.payload, event.payload + event.payload_words) {}

  Event get() const {
    Event event = event_;
    event.payload = words_.data();
    return event;
  }

 private:
  Event event_;
  std::vector<Word> words_;
};

// Slices nest on a thread of a source, whichever CPU it runs on; without a thread, on a lane.
inline uint64_t stack_key(const Catalog& catalog, const Event& event) {
  if (event.tid == kNoTid) return uint64_t{1} << 63 | raw(event.lane);
  return uint64_t{raw(catalog.lane(event.lane).source)} << 32 | static_cast<uint32_t>(event.tid);
}

// An end closes the latest open begin of its name on its thread. `Note` is what the user keeps with a begin.
template <class Note>
class SliceStacks {
 public:
  struct Slice {
    OwnedEvent begin;
    Note note;
  };

  explicit SliceStacks(const Catalog& catalog) : catalog_(catalog) {}

  // A stack that is full gives up its outermost slice, which is returned.
  std::optional<Slice> open(const Event& begin, Note note) {
    if (stacks_.size() >= sweep_at_) {
      std::erase_if(stacks_, [](const auto& entry) { return entry.second.empty(); });
      sweep_at_ = 2 * stacks_.size() + 1024;
    }
    std::vector<Slice>& stack = stacks_[stack_key(catalog_, begin)];
    stack.push_back({OwnedEvent(begin), std::move(note)});
    if (stack.size() <= kMaxDepth) return std::nullopt;
    return remove(stack, 0);
  }

  // Empty if the begin was not seen.
  std::optional<Slice> close(const Event& end) {
    const auto found = stacks_.find(stack_key(catalog_, end));
    if (found == stacks_.end()) return std::nullopt;
    std::vector<Slice>& stack = found->second;
    for (size_t depth = stack.size(); depth-- > 0;) {
      const SchemaId begin = stack[depth].begin.get().schema;
      if (catalog_.schema(begin).name == catalog_.schema(end.schema).name) return remove(stack, depth);
    }
    return std::nullopt;
  }

  // Those that are open on the event's thread, outermost first.
  std::span<Slice> around(const Event& event) {
    const auto found = stacks_.find(stack_key(catalog_, event));
    return found == stacks_.end() ? std::span<Slice>() : std::span<Slice>(found->second);
  }

  template <class Visit>
  void for_each_open(Visit visit) const {
    for (const auto& entry : stacks_) {
      for (const Slice& slice : entry.second) visit(slice);
    }
  }

 private:
  static constexpr size_t kMaxDepth = 512;

  static Slice remove(std::vector<Slice>& stack, size_t depth) {
    Slice slice = std::move(stack[depth]);
    stack.erase(stack.begin() + static_cast<ptrdiff_t>(depth));
    return slice;
  }

  const Catalog& catalog_;
  std::unordered_map<uint64_t, std::vector<Slice>> stacks_;
  size_t sweep_at_ = 0;
};

}  // namespace hvtrace::query
