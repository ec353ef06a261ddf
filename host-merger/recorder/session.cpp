#include "recorder/session.hpp"

#include "base/machine_clock.hpp"

namespace hvtrace {
namespace {

// Markers and names are never left out. A full backlog may grow by this much of them.
constexpr size_t kChokeBytes = size_t{4} << 20;

}  // namespace

Session::Session(const MergeEngine& engine, std::unique_ptr<SessionOutput> output, bool absolute_clock)
    : sleeps_(engine.sleeps()),
      output_(std::move(output)),
      window_(absolute_clock ? to_absolute_.emplace(sleeps_, *output_) : static_cast<Sink&>(*output_)),
      view_(window_) {}

Room Session::room() const {
  return backlog() < backlog_limit_ / 2 ? Room::kPlenty
         : backlog() < backlog_limit_   ? Room::kTight
                                        : Room::kNone;
}

Nanos Session::now() const { return to_absolute_ ? absolute_now() : continuous_now(); }

void Session::call_roll(bool last) {
  if (!roll_call_) return;
  StartReport report = roll_call_->report(last);
  if (last) roll_call_.reset();
  report.elapsed = start_report_.elapsed;
  if (std::exchange(start_report_, report) != report) on_start_report(report);
}

void Session::settle(Nanos horizon) {
  call_roll(false);
  view_.settle(horizon, room());
  if (room() != Room::kNone) full_at_.reset();
  if (room() == Room::kNone && !full_at_) full_at_ = backlog();
  choked_ = full_at_ && backlog() > *full_at_ + kChokeBytes;
}

}  // namespace hvtrace
