#include "query/slice_frames.hpp"

#include <algorithm>

namespace hvtrace::query {
namespace {

// Both bound what a hostile guest can cost. The kernel follows returns only 64 calls deep.
constexpr size_t kMaxFramesOfThread = 2048;
constexpr size_t kMaxFrames = size_t{1} << 17;
// On x86 a return has taken its address off the stack.
constexpr uint64_t kReturnAddressBytes = 8;
// The kernel's stacks are aligned, and have at least 16 KiB.
constexpr int kKernelStackShift = 14;

// An interrupt runs on a stack of its own, where it may call the same function as the thread under it.
bool shares_stack(const SliceFrames::Frame& frame, const SliceSpec& slice, uint64_t pointer) {
  return frame.slice->form == slice.form &&
         (slice.form != SliceSpec::Form::kKernelFunction ||
          frame.pointer >> kKernelStackShift == pointer >> kKernelStackShift);
}

// The index of the last frame that `holds` is true of, or the size.
template <class Holds>
size_t innermost(const std::vector<SliceFrames::Frame>& frames, Holds holds) {
  const auto found = std::find_if(frames.rbegin(), frames.rend(), holds);
  return found == frames.rend() ? frames.size() : static_cast<size_t>(frames.rend() - found - 1);
}

}  // namespace

// Readers pair an end with the innermost slice of its name, so those inside this one must end first.
SliceFrames::Frame SliceFrames::remove(Frames& frames, size_t index) {
  const Frame frame = frames[index];
  for (size_t inner = frames.size(); inner-- > index;) {
    if (frames[inner].slice->name != frame.slice->name) continue;
    if (inner > index) on_missed_(frames[inner], "unwound");
    frames.erase(frames.begin() + static_cast<ptrdiff_t>(inner));
    --count_;
  }
  return frame;
}

void SliceFrames::miss(Frames& frames, size_t index, std::string_view cause) {
  on_missed_(remove(frames, index), cause);
}

void SliceFrames::miss_chosen(Frames& frames, std::string_view cause, const Choose& choose) {
  for (size_t index = frames.size(); index-- > 0;) {
    if (choose(frames[index])) miss(frames, index, cause);
  }
}

// Ends the calls that cannot be under way while the stack pointer is here. Another function may enter at the
// very place of an open one, by a tail call.
void SliceFrames::unwind(Frames& frames, const SliceSpec& slice, uint64_t pointer, bool enters) {
  for (size_t index = frames.size(); index-- > 0;) {
    const Frame& frame = frames[index];
    if (!shares_stack(frame, slice, pointer)) continue;
    if (frame.pointer > pointer) break;
    if (frame.pointer < pointer || (enters && frame.slice == &slice)) miss(frames, index, "unwound");
  }
}

void SliceFrames::sweep() {
  std::erase_if(threads_, [](const auto& entry) { return entry.second.empty(); });
  sweep_at_ = 2 * threads_.size() + 1024;
}

void SliceFrames::begin(ThreadId thread, const Frame& frame) {
  const auto all = [](const Frame&) { return true; };
  if (count_ >= kMaxFrames) give_up_all("too many were open", all);
  if (threads_.size() >= sweep_at_) sweep();
  Frames& frames = threads_[thread];
  if (frames.size() >= kMaxFramesOfThread) miss_chosen(frames, "too many were open", all);
  if (frame.slice->is_function()) {
    unwind(frames, *frame.slice, frame.pointer, true);
  } else if (!frame.slice->nests) {
    for (size_t index = frames.size(); index-- > 0;) {
      if (frames[index].slice != frame.slice) continue;
      if (frames[index].pointer > frame.pointer) break;
      miss(frames, index, "began again");
    }
  }
  frames.push_back(frame);
  ++count_;
}

std::optional<SliceFrames::Frame> SliceFrames::end(ThreadId thread, const SliceSpec& slice,
                                                   uint64_t pointer) {
  const auto found = threads_.find(thread);
  if (found == threads_.end()) return std::nullopt;
  Frames& frames = found->second;
  const uint64_t slack = slice.is_function() ? std::min(pointer, kReturnAddressBytes) : 0;
  if (slice.is_function()) unwind(frames, slice, pointer - slack, false);
  size_t index = innermost(frames, [&](const Frame& frame) {
    return frame.slice == &slice && (slice.nests || pointer - frame.pointer <= slack);
  });
  // Two static probes may be in different functions.
  if (index == frames.size() && !slice.is_function())
    index = innermost(frames, [&](const Frame& frame) { return frame.slice == &slice; });
  if (index == frames.size()) return std::nullopt;
  const Frame frame = remove(frames, index);
  if (frames.empty() && frames.capacity() > 16) frames = {};
  return frame;
}

void SliceFrames::give_up(ThreadId thread, std::string_view cause, const Choose& choose) {
  if (const auto found = threads_.find(thread); found != threads_.end()) {
    miss_chosen(found->second, cause, choose);
    if (found->second.empty()) threads_.erase(found);
  }
}

void SliceFrames::give_up_all(std::string_view cause, const Choose& choose) {
  for (auto& [thread, frames] : threads_) miss_chosen(frames, cause, choose);
  sweep();
}

void SliceFrames::forget(const Choose& choose) {
  for (auto& [thread, frames] : threads_) count_ -= std::erase_if(frames, choose);
  sweep();
}

}  // namespace hvtrace::query
