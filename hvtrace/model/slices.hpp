// The one tracker of slices: it pairs each end with its begin.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "model/name_tally.hpp"
#include "model/owned_event.hpp"
#include "record/catalog.hpp"

namespace hvtrace {

// The category of the slices that --slice makes.
inline constexpr std::string_view kSliceCategory = "slice";
// After these, a thread's open slices will never end; after the second, those in its program.
inline constexpr std::string_view kThreadExitEvent = "sched:sched_process_exit";
inline constexpr std::string_view kThreadExecEvent = "sched:sched_process_exec";

// A slice of --slice whose end did not come, as after a failed query or a longjmp, is closed when that
// becomes plain. Its end then has only this field, which says why. How long such a slice took is not known.
inline constexpr std::string_view kMissedEndField = "missed_end";

inline Schema missed_end_schema(const std::string& name) {
  return {std::string(kSliceCategory),
          name,
          EventKind::kEnd,
          {{std::string(kMissedEndField), FieldType::kString}}};
}

inline bool is_missed_end(const Schema& schema) {
  return schema.kind == EventKind::kEnd && schema.fields.size() == 1 &&
         schema.fields[0].name == kMissedEndField && schema.category == kSliceCategory;
}

// Names a place where slices nest: a thread, a lane, or a track of an export.
enum class StackId : uint64_t {};

// Slices nest on a thread of a source, whichever CPU it runs on. Without a thread, they nest on their lane.
inline StackId stack_of(SourceId source, LaneId lane, Tid tid) {
  if (tid == kNoTid) return StackId{uint64_t{1} << 63 | raw(lane)};
  return StackId{uint64_t{raw(source)} << 32 | static_cast<uint32_t>(tid)};
}

inline StackId stack_of(const Catalog& catalog, LaneId lane, Tid tid) {
  return stack_of(catalog.lane(lane).source, lane, tid);
}

inline StackId stack_of(const Catalog& catalog, const Event& event) {
  return stack_of(catalog, event.lane, event.tid);
}

// For a tracker whose answers must not depend on how deep slices nest. Only its memory then limits it.
inline constexpr size_t kAnyDepth = SIZE_MAX;
// For a tracker whose open slices are copied or searched again and again, as those of a recording are. A
// program that never ends its slices must not make that slow.
inline constexpr size_t kRecordingDepth = 512;

// The sentence that tells a user of SliceTracker::turned_away(), which is not 0.
std::string turned_away_note(uint64_t slices);

// An end closes the innermost open slice of its name on its stack. Slices that began inside that one and are
// still open have most likely lost their ends, so they are *cut off*, and are open no longer:
//
//   begin A   begin B   (end B is lost)   end A
//   |-------------------------------------| A is closed
//             |- - - - - - - - - - - - - -| B is cut off
//
// Some writers let slices overlap without nesting. So the last few that were cut off are remembered, and an
// end that matches no open slice is still paired with one of those.
//
// A slice for which there is no room is *dropped*: its note goes, and its stack only counts it, by name. Its
// end is thus still told from one whose begin was never seen.
//
// `Note` is what the user keeps with a begin. If it owns memory, its heap_bytes() says how much. Slots are
// reused, so a steady stream allocates nothing.
template <class Note>
class SliceTracker {
 public:
  // Nothing is dropped for want of memory below this. Use is checked whenever it has grown by half of it.
  static constexpr size_t kMaxBytes = size_t{32} << 20;

  struct Slice {
    SchemaId schema{};  // Of its begin.
    uint32_t name = 0;  // Equal for schemas of the same name.
    Note note{};
  };

  // What an end did. Valid until the tracker next changes.
  struct Ended {
    Slice* slice = nullptr;            // The one that it ends. Null if that was never seen, or was dropped.
    bool was_open = false;             // False also if that slice had been cut off.
    bool was_dropped = false;          // So on_unpaired has been told of its begin.
    std::span<const Slice> cut_off{};  // By this end, the outermost first.
  };

  using NameOf = std::function<const std::string&(SchemaId)>;

  // A stack that is `max_depth` deep drops its outermost slice for each new one.
  explicit SliceTracker(NameOf name_of, size_t max_depth = kRecordingDepth)
      : name_of_(std::move(name_of)), max_depth_(max_depth) {}
  explicit SliceTracker(const Catalog& catalog, size_t max_depth = kRecordingDepth)
      : SliceTracker([&catalog](SchemaId id) -> const std::string& { return catalog.schema(id).name; },
                     max_depth) {}
  SliceTracker(const SliceTracker&) = delete;
  SliceTracker& operator=(const SliceTracker&) = delete;

  // Returns the new slice's note, which the caller must overwrite: it may hold that of an earlier slice.
  Note& begin(StackId id, SchemaId schema) {
    Stack* stack = &find(id);
    if (stack->depth == stack->slots.size()) [[unlikely]]
      stack = &make_room(id);
    Slice& slice = stack->slots[stack->depth++];
    slice.schema = schema;
    slice.name = name_of(schema);
    ++open_count_;
    return slice.note;
  }

  Ended end(StackId id, SchemaId schema) {
    Stack& stack = find(id);
    const uint32_t name = name_of(schema);
    if (stack.depth == 0 || stack.slots[stack.depth - 1].name != name) [[unlikely]]
      return end_out_of_turn(id, name);
    return pop(stack);
  }

  // For formats in which an end need not name its slice.
  Ended end_innermost(StackId id) {
    Stack& stack = find(id);
    return stack.depth == 0 ? Ended{} : pop(stack);
  }

  // The outermost first.
  std::span<const Slice> open_on(StackId id) const {
    const auto found = stacks_.find(id);
    return found == stacks_.end() ? std::span<const Slice>() : found->second.open();
  }

  // With the open slices that were dropped.
  size_t depth_of(StackId id) {
    const Stack& stack = find(id);
    return stack.depth + (stack.tally ? stack.tally->dropped_open() : 0);
  }

  size_t open_count() const { return open_count_; }
  // The slices whose lengths are not known because of the tracker's own limits.
  uint64_t turned_away() const { return turned_away_; }
  // The open slices that searches have looked at, for tests of how that grows.
  uint64_t searched() const { return searched_; }

  // Visits each stack's open slices, the outermost first.
  template <class Visit>
  void for_each_open(Visit visit) const {
    for (const auto& [id, stack] : stacks_) {
      for (const Slice& slice : stack.open()) visit(slice);
    }
  }

  // Gives up all slices of a stack, as when its thread has gone.
  void abandon(StackId id) { abandon(find(id)); }

  // Gives up all slices, at the end of a stream.
  void finish() {
    for (auto& [id, stack] : stacks_) abandon(stack);
  }

  // If set, it is told of each slice that is given up or dropped, and so will never be paired with an end.
  std::function<void(const Slice&)> on_unpaired;

 private:
  static constexpr size_t kMaxCutOff = 16;
  static constexpr size_t kRecentStacks = 256;
  // A deeper stack is searched only if its tally says that the name is there. What a search passes over is
  // then cut off, so no slice is passed twice.
  static constexpr size_t kShallow = kRecordingDepth;

  struct Stack {
    std::span<const Slice> open() const { return {slots.data(), depth}; }
    bool empty() const { return depth == 0 && cut_off.empty() && !(tally && tally->has_dropped()); }
    void lower_to(size_t new_depth) {
      depth = new_depth;
      tallied = std::min(tallied, depth);
    }

    std::vector<Slice> slots;  // Those from `depth` on are spare.
    size_t depth = 0;
    size_t tallied = 0;                // The tally's open names are right up to this depth.
    std::vector<Slice> cut_off;        // The latest last.
    std::unique_ptr<NameTally> tally;  // Null until it is needed.
    uint64_t number = 0;               // Older stacks have lower ones.
  };

  struct Recent {
    StackId id{};
    Stack* stack = nullptr;
  };

  Stack& find(StackId id) {
    Recent& recent = recent_[(raw(id) + (raw(id) >> 32) * 31) % kRecentStacks];
    if (recent.id != id || recent.stack == nullptr) [[unlikely]]
      recent = {id, &find_or_add(id)};
    return *recent.stack;
  }

  [[gnu::noinline]] Stack& find_or_add(StackId id) {
    if (stacks_.size() >= sweep_at_) sweep();
    const auto [entry, is_new] = stacks_.try_emplace(id);
    if (is_new) {
      entry->second.number = ++stacks_made_;
      grown_bytes_ += kStackBytes;
    }
    return entry->second;
  }

  void sweep() {
    std::erase_if(stacks_, [](const auto& entry) { return entry.second.empty(); });
    recent_ = {};
    last_grown_ = nullptr;
    sweep_at_ = 2 * stacks_.size() + 1024;
  }

  uint32_t name_of(SchemaId schema) {
    if (raw(schema) >= names_.size() || names_[raw(schema)] == 0) [[unlikely]]
      learn_name(schema);
    return names_[raw(schema)];
  }

  [[gnu::noinline]] void learn_name(SchemaId schema) {
    names_.resize(std::max<size_t>(names_.size(), raw(schema) + size_t{1}));
    const auto next = static_cast<uint32_t>(numbers_.size() + 1);
    names_[raw(schema)] = numbers_.try_emplace(name_of_(schema), next).first->second;
  }

  Ended pop(Stack& stack) {
    --open_count_;
    stack.lower_to(stack.depth - 1);
    return {&stack.slots[stack.depth], true};
  }

  void give_up(const Slice& slice) const {
    if (on_unpaired) on_unpaired(slice);
  }

  static NameTally& tally_of(Stack& stack) {
    if (!stack.tally) stack.tally = std::make_unique<NameTally>();
    return *stack.tally;
  }

  void drop(Stack& stack, const Slice& slice, NameTally::Fate fate) {
    give_up(slice);
    grown_bytes_ += tally_of(stack).drop(slice.name, fate);
  }

  void drop_outermost(Stack& stack, size_t count) {
    for (const Slice& slice : stack.open().first(count)) drop(stack, slice, NameTally::Fate::kOpen);
    stack.slots.erase(stack.slots.begin(), stack.slots.begin() + static_cast<ptrdiff_t>(count));
    stack.depth -= count;
    stack.tallied = 0;
    open_count_ -= count;
    turned_away_ += count;
  }

  [[gnu::noinline]] Stack& make_room(StackId id) {
    // A note is filled after its slot is made, so it is weighed when the next slot is.
    if (last_grown_ != nullptr) grown_bytes_ += bytes_of(last_grown_->slots.back());
    if (grown_bytes_ >= kMaxBytes / 2) limit_memory();
    Stack& stack = find(id);
    if (stack.depth == max_depth_) drop_outermost(stack, 1);
    stack.slots.emplace_back();
    last_grown_ = &stack;
    return stack;
  }

  bool may_be_open(Stack& stack, uint32_t name) {
    if (stack.depth <= kShallow) return true;
    NameTally& tally = tally_of(stack);
    tally.keep_open(stack.tallied);
    searched_ += stack.depth - stack.tallied;
    while (stack.tallied < stack.depth) tally.push_open(stack.slots[stack.tallied++].name);
    return tally.is_open(name);
  }

  // Leaves the stack `depth` deep, and returns the slices from `first` on.
  std::span<const Slice> cut_off_from(Stack& stack, size_t first, size_t depth) {
    const std::span<const Slice> inner = stack.open().subspan(first);
    for (const Slice& slice : inner) {
      if (stack.cut_off.size() == kMaxCutOff) {
        drop(stack, stack.cut_off.front(), NameTally::Fate::kCutOff);
        stack.cut_off.erase(stack.cut_off.begin());
      } else {
        grown_bytes_ += bytes_of(slice);
      }
      stack.cut_off.push_back(slice);
    }
    open_count_ -= stack.depth - depth;
    stack.lower_to(depth);
    return inner;
  }

  [[gnu::noinline]] Ended end_out_of_turn(StackId id, uint32_t name) {
    if (grown_bytes_ >= kMaxBytes / 2) limit_memory();
    Stack& stack = find(id);
    for (size_t depth = may_be_open(stack, name) ? stack.depth : 0; depth-- > 0; ++searched_) {
      if (stack.slots[depth].name == name)
        return {&stack.slots[depth], true, false, cut_off_from(stack, depth + 1, depth)};
    }
    for (auto slice = stack.cut_off.end(); slice != stack.cut_off.begin();) {
      if ((--slice)->name != name) continue;
      ended_late_ = std::move(*slice);
      stack.cut_off.erase(slice);
      return {&ended_late_};
    }
    if (!stack.tally) return {};
    if (stack.tally->take(name, NameTally::Fate::kOpen))
      return {nullptr, true, true, cut_off_from(stack, 0, 0)};
    if (!stack.tally->take(name, NameTally::Fate::kCutOff)) return {};
    ++turned_away_;
    return {nullptr, false, true};
  }

  void abandon(Stack& stack) {
    for (const Slice& slice : stack.cut_off) give_up(slice);
    for (const Slice& slice : stack.open()) give_up(slice);
    open_count_ -= stack.depth;
    stack.lower_to(0);
    stack.cut_off.clear();
    stack.tally.reset();
  }

  // With its entry in the table.
  static constexpr size_t kStackBytes = sizeof(Stack) + 48;

  static size_t bytes_of(const Slice& slice) {
    if constexpr (requires { slice.note.heap_bytes(); }) return sizeof slice + slice.note.heap_bytes();
    return sizeof slice;
  }

  // Frees all spare slots, and returns the memory that is left in use.
  size_t trim() {
    sweep();
    size_t bytes = 0;
    for (auto& [id, stack] : stacks_) {
      stack.slots.resize(stack.depth);
      // One that has just lost its outer half would only grow again.
      if (stack.slots.capacity() > 4 * stack.depth) stack.slots.shrink_to_fit();
      bytes += kStackBytes + (stack.tally ? stack.tally->bytes() : 0);
      for (const Slice& slice : stack.slots) bytes += bytes_of(slice);
      for (const Slice& slice : stack.cut_off) bytes += bytes_of(slice);
    }
    return bytes;
  }

  // The deepest stacks lose their outer halves first, so that a thread which never ends its slices costs the
  // others nothing. Once all are shallow, the older stacks go whole.
  void limit_memory() {
    while (trim() > kMaxBytes) {
      size_t deepest = 0;
      uint64_t oldest = stacks_made_;
      for (const auto& [id, stack] : stacks_) {
        deepest = std::max(deepest, stack.depth);
        oldest = std::min(oldest, stack.number);
      }
      for (auto& [id, stack] : stacks_) {
        if (deepest > kMaxCutOff) {
          if (stack.depth > deepest / 2) drop_outermost(stack, stack.depth - deepest / 2);
        } else if (stack.number <= oldest + (stacks_made_ - oldest) / 2) {
          turned_away_ += stack.depth + stack.cut_off.size();
          abandon(stack);
        }
      }
    }
    grown_bytes_ = 0;
  }

  NameOf name_of_;
  size_t max_depth_;
  std::vector<uint32_t> names_;  // By schema; 0 until it is first used.
  std::unordered_map<std::string, uint32_t> numbers_;
  std::unordered_map<StackId, Stack> stacks_;
  std::array<Recent, kRecentStacks> recent_{};  // Saves most look-ups in stacks_.
  size_t sweep_at_ = 0;
  size_t open_count_ = 0;
  uint64_t stacks_made_ = 0;
  Stack* last_grown_ = nullptr;
  size_t grown_bytes_ = 0;  // Since limit_memory(). What was freed meanwhile is not taken off.
  uint64_t turned_away_ = 0;
  uint64_t searched_ = 0;
  Slice ended_late_;
};

}  // namespace hvtrace
