#include "opencl/profile.hpp"

#include <algorithm>

namespace hvtrace::opencl {
namespace {

using namespace std::chrono_literals;
using coproc::at_most;

// How long a command's status may lag behind the device.
constexpr MachineTime kStatusLag = 1s;

// Intel and ROCm take the stages from different clocks, and have had a start 337 µs before its submission.
constexpr uint64_t kMostDisorder = 1'000'000;

bool is_shortly_before(uint64_t time, uint64_t later) {
  return time < later && later - time <= kMostDisorder;
}

// Puts the stages in order where the start and the end are still of use. `slack` is that of QUEUED.
void mend_order(const Command& command, uint64_t slack, std::array<uint64_t, Profile::kStages>& times) {
  auto& [queued, submitted, started, ended] = times;
  if (ended < started) return;
  // A marker can have the times of the command before it, however long ago that was. With no work left to
  // wait for, it is over when it is submitted. On a short counter, a step back of half a period or more is a
  // wrap.
  const bool wraps =
      submitted < ProfileChecker::kLongWrap && submitted - started >= ProfileChecker::kWrap / 2;
  if (command.is_marker && started < submitted && !wraps) {
    started = submitted;
    ended = std::max(ended, started);
  }
  // No command starts before its enqueue call.
  if (is_shortly_before(started, queued)) {
    started = queued = std::max(started, queued - std::min(queued, slack));
    ended = std::max(ended, started);
  }
  if (is_shortly_before(started, submitted)) submitted = started;
  if (is_shortly_before(submitted, queued)) submitted = queued;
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
  std::array raw = command.profile.times;
  if (std::find(raw.begin(), raw.end(), Profile::kUnwritten) != raw.end()) return "the driver gave no time";
  if (*std::max_element(raw.begin(), raw.end()) < Profile::kStages)
    return "the driver gave placeholder times";
  mend_order(command, static_cast<uint64_t>(queued_slack_.count()), raw);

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
