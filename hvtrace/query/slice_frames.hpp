// The slices of --slice that are open on each thread. It decides which begin an end belongs to, and which
// slices have missed their ends, so that what SliceSink writes always nests by name.
#pragma once

#include <functional>
#include <unordered_map>

#include "query/slice_spec.hpp"
#include "record/catalog.hpp"

namespace hvtrace::query {

// Probes give the stack pointer, and a stack grows down. That tells recursion from a missed end:
//
//   f enters at 900    f enters at 800    deeper, so it is a call from the first
//                      f enters at 800    no deeper, so the second was left by longjmp or an exception
//   f returns at 908                      the first one's return, so the third was left too
//
// Without a stack pointer, a slice that begins again has missed its end, unless it is said to nest.
class SliceFrames {
 public:
  struct Frame {
    const SliceSpec* slice;
    uint64_t pointer;  // The stack pointer at its begin, or 0.
    LaneId lane;
    Tid tid;
  };
  // Names a thread of a machine, or a lane whose records have no thread.
  enum class ThreadId : uint64_t {};
  // Told of each slice whose end will not come, the innermost first. It must not call back.
  using OnMissed = std::function<void(const Frame&, std::string_view cause)>;
  using Choose = std::function<bool(const Frame&)>;

  explicit SliceFrames(OnMissed on_missed) : on_missed_(std::move(on_missed)) {}

  void begin(ThreadId thread, const Frame& frame);
  // The slice that this ends, unless its begin was not seen.
  std::optional<Frame> end(ThreadId thread, const SliceSpec& slice, uint64_t pointer);
  // The chosen slices, of one thread or of all, have missed their ends.
  void give_up(ThreadId thread, std::string_view cause, const Choose& choose);
  void give_up_all(std::string_view cause, const Choose& choose);
  // The chosen slices stay open in the trace.
  void forget(const Choose& choose);

 private:
  using Frames = std::vector<Frame>;

  Frame remove(Frames& frames, size_t index);
  void miss(Frames& frames, size_t index, std::string_view cause);
  void miss_chosen(Frames& frames, std::string_view cause, const Choose& choose);
  void unwind(Frames& frames, const SliceSpec& slice, uint64_t pointer, bool enters);
  void sweep();

  OnMissed on_missed_;
  std::unordered_map<ThreadId, Frames> threads_;  // The innermost last. Empty ones stay until a sweep.
  size_t sweep_at_ = 0;
  size_t count_ = 0;
};

}  // namespace hvtrace::query
