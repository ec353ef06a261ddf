// The one tracker of slices: it pairs each end with its begin.
#pragma once

#include <array>
#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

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

// An event with its own copy of the payload.
class OwnedEvent {
 public:
  // Reuses the memory of the event that it held before.
  void assign(const Event& event) {
    event_ = event;
    if (words_.size() < event.payload_words) words_.resize(event.payload_words);
    for (size_t i = 0; i < event.payload_words; ++i) words_[i] = event.payload[i];
  }

  Nanos time() const { return event_.time; }

  // Valid until the next assign().
  Event get() const {
    Event event = event_;
    event.payload = words_.data();
    return event;
  }

 private:
  Event event_{};
  std::vector<Word> words_;
};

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
// `Note` is what the user keeps with a begin. Slots are reused, so a steady stream allocates nothing.
template <class Note>
class SliceTracker {
 public:
  // As deep as Perfetto shows.
  static constexpr size_t kUsualMaxDepth = 512;

  struct Slice {
    SchemaId schema{};  // Of its begin.
    uint32_t name = 0;  // Equal for schemas of the same name.
    Note note{};
  };

  // What an end did. Valid until the tracker next changes.
  struct Ended {
    Slice* slice = nullptr;            // The one that it ends. Null if its begin was not seen.
    bool was_open = false;             // False also if that slice had been cut off.
    std::span<const Slice> cut_off{};  // By this end, the outermost first.
  };

  using NameOf = std::function<const std::string&(SchemaId)>;

  // A stack that is `max_depth` deep gives up its outermost slice for each new one.
  explicit SliceTracker(NameOf name_of, size_t max_depth = kUsualMaxDepth)
      : name_of_(std::move(name_of)), max_depth_(max_depth) {}
  explicit SliceTracker(const Catalog& catalog, size_t max_depth = kUsualMaxDepth)
      : SliceTracker([&catalog](SchemaId id) -> const std::string& { return catalog.schema(id).name; },
                     max_depth) {}
  SliceTracker(const SliceTracker&) = delete;
  SliceTracker& operator=(const SliceTracker&) = delete;

  // Returns the new slice's note, which the caller must overwrite: it may hold that of an earlier slice.
  Note& begin(StackId id, SchemaId schema) {
    Stack& stack = find(id);
    if (stack.depth == stack.slots.size()) [[unlikely]]
      make_room(stack);
    Slice& slice = stack.slots[stack.depth++];
    slice.schema = schema;
    slice.name = name_of(schema);
    ++open_count_;
    return slice.note;
  }

  Ended end(StackId id, SchemaId schema) {
    Stack& stack = find(id);
    const uint32_t name = name_of(schema);
    if (stack.depth == 0 || stack.slots[stack.depth - 1].name != name) [[unlikely]]
      return end_out_of_turn(stack, name);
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

  size_t open_count() const { return open_count_; }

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

  // If set, it is told of each slice that is given up, and so will never be paired with an end.
  std::function<void(const Slice&)> on_unpaired;

 private:
  static constexpr size_t kMaxCutOff = 16;
  static constexpr size_t kRecentStacks = 256;

  struct Stack {
    std::span<const Slice> open() const { return {slots.data(), depth}; }

    std::vector<Slice> slots;  // Those from `depth` on are spare.
    size_t depth = 0;
    std::vector<Slice> cut_off;  // The latest last.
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
    if (stacks_.size() >= sweep_at_) {
      std::erase_if(
          stacks_, [](const auto& entry) { return entry.second.depth == 0 && entry.second.cut_off.empty(); });
      recent_ = {};
      sweep_at_ = 2 * stacks_.size() + 1024;
    }
    return stacks_[id];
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
    return {&stack.slots[--stack.depth], true};
  }

  void give_up(const Slice& slice) const {
    if (on_unpaired) on_unpaired(slice);
  }

  [[gnu::noinline]] void make_room(Stack& stack) {
    if (stack.depth == max_depth_) {
      give_up(stack.slots.front());
      stack.slots.erase(stack.slots.begin());
      --stack.depth;
      --open_count_;
    }
    stack.slots.emplace_back();
  }

  [[gnu::noinline]] Ended end_out_of_turn(Stack& stack, uint32_t name) {
    for (size_t depth = stack.depth; depth-- > 0;) {
      if (stack.slots[depth].name != name) continue;
      const std::span<const Slice> inner = stack.open().subspan(depth + 1);
      for (const Slice& slice : inner) {
        if (stack.cut_off.size() == kMaxCutOff) {
          give_up(stack.cut_off.front());
          stack.cut_off.erase(stack.cut_off.begin());
        }
        stack.cut_off.push_back(slice);
      }
      open_count_ -= stack.depth - depth;
      stack.depth = depth;
      return {&stack.slots[depth], true, inner};
    }
    for (auto slice = stack.cut_off.end(); slice != stack.cut_off.begin();) {
      if ((--slice)->name != name) continue;
      ended_late_ = std::move(*slice);
      stack.cut_off.erase(slice);
      return {&ended_late_};
    }
    return {};
  }

  void abandon(Stack& stack) {
    for (const Slice& slice : stack.cut_off) give_up(slice);
    for (const Slice& slice : stack.open()) give_up(slice);
    open_count_ -= stack.depth;
    stack.depth = 0;
    stack.cut_off.clear();
  }

  NameOf name_of_;
  size_t max_depth_;
  std::vector<uint32_t> names_;  // By schema; 0 until it is first used.
  std::unordered_map<std::string, uint32_t> numbers_;
  std::unordered_map<StackId, Stack> stacks_;
  std::array<Recent, kRecentStacks> recent_{};  // Saves most look-ups in stacks_.
  size_t sweep_at_ = 0;
  size_t open_count_ = 0;
  Slice ended_late_;
};

}  // namespace hvtrace
