#include "profile.hpp"

#include <algorithm>

namespace hvtrace::opencl {
namespace {

using namespace std::chrono_literals;

// How long a command's status may lag behind the device.
constexpr MachineTime kStatusLag = 1s;

// The most device time that can pass in `elapsed`: generous drift, and a coarse counter.
uint64_t at_most(MachineTime elapsed) {
  return static_cast<uint64_t>((elapsed + elapsed / 100 + 1ms).count());
}

}  // namespace

// What to add to a reading. If no number of wraps explains it, the clock had a break, which is the merger's
// business, and the sum stays as it was.
uint64_t ProfileChecker::wraps_before(uint64_t queued, const Command& command) const {
  if (!anchor_ || queued >= kLongWrap) return wrapped_;
  const MachineTime elapsed = command.before - anchor_->before;
  const uint64_t expected = anchor_->queued + static_cast<uint64_t>(elapsed.count());
  const uint64_t wraps = (expected - queued + kWrap / 2) / kWrap * kWrap;
  const auto off_by = static_cast<uint64_t>(std::abs(static_cast<int64_t>(queued + wraps - expected)));
  const MachineTime doubt = (command.after - command.before) + (anchor_->after - anchor_->before);
  return off_by <= at_most(doubt + std::chrono::abs(elapsed) / 100) ? wraps : wrapped_;
}

const char* ProfileChecker::check(Command& command) {
  const std::array raw = command.profile.times;
  if (std::find(raw.begin(), raw.end(), Profile::kUnwritten) != raw.end()) return "the driver gave no time";
  if (*std::max_element(raw.begin(), raw.end()) < Profile::kStages)
    return "the driver gave placeholder times";

  constexpr std::array kBackwards{"", "submitted before queued", "started before submitted",
                                  "ended before started"};
  const uint64_t longest = at_most(command.seen_over - command.before);
  std::array<uint64_t, Profile::kStages> since_queued{};
  for (size_t stage = 1; stage < Profile::kStages; ++stage) {
    // Only the host can tell that a command outlasted a period of the counter.
    const MachineTime waited = period_ == 0 ? 0ns : command.not_yet[stage] - command.after - kStatusLag;
    const auto least = static_cast<uint64_t>(std::max(waited, 0ns).count());
    uint64_t step = raw[stage] - raw[stage - 1];
    if (raw[stage] < raw[stage - 1]) {
      step += raw[stage - 1] < kWrap ? kWrap : kLongWrap;
      // A small step back would look like a wrap that took nearly a whole period.
      const bool small = raw[stage - 1] - raw[stage] < kWrap / 8 && least <= since_queued[stage - 1];
      if (raw[stage - 1] >= kLongWrap || step > longest || small) return kBackwards[stage];
    }
    since_queued[stage] = since_queued[stage - 1] + step;
    while (since_queued[stage] < least) since_queued[stage] += period_;
    if (step > longest || since_queued[stage] > longest) return "took longer than the host waited";
  }

  const uint64_t wraps = wraps_before(raw[Profile::kQueued], command);
  const uint64_t queued = raw[Profile::kQueued] + wraps;
  if (!anchor_ || command.before > anchor_->before) {
    anchor_ = {queued, command.before, command.after};
    if (wraps != wrapped_) period_ = wraps % kLongWrap != 0 || period_ == kWrap ? kWrap : kLongWrap;
    wrapped_ = wraps;
  }
  for (size_t stage = 0; stage < Profile::kStages; ++stage)
    command.profile.times[stage] = queued + since_queued[stage];
  return nullptr;
}

}  // namespace hvtrace::opencl
