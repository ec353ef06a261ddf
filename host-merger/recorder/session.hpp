// One user's recording, as the recorder sees it.
#pragma once

#include "engine/absolute_clock_sink.hpp"
#include "engine/engine.hpp"
#include "recorder/roll_call.hpp"
#include "recorder/session_link.hpp"
#include "recorder/view.hpp"
#include "recorder/window_sink.hpp"

namespace hvtrace {

// It lasts through the session's stops, and until its reader has gone.
class Session {
 public:
  Session(const MergeEngine& engine, std::unique_ptr<SessionOutput> output, bool absolute_clock);

  bool running() const { return view_.running(); }
  const SessionConfig& config() const { return config_; }
  const Ledger& total() const { return view_.total(); }
  size_t backlog() const { return output_->backlog() + window_.held_bytes(); }
  // Its reader is so far behind that even markers and names do not fit. It has been stopped.
  bool choked() const { return choked_; }
  // The present, on the session's clock.
  Nanos now() const;

  const StartReport& start_report() const { return start_report_; }

  // Called with each new report. The last comes before the output is finished.
  std::function<void(const StartReport&)> on_start_report = [](const StartReport&) {};
  Pid reader = kNoPid;  // The process that takes its stream, if that is another one.
  // If nobody waits for its records: the time between rounds that is enough for it.
  std::optional<Nanos> slow_period;

 private:
  friend class Recorder;

  bool ending() const { return end_at_ != kNever; }
  Room room() const;
  // Ends a round, and finds out whether the session is choked.
  void settle(Nanos horizon);
  // Looks for guests that have joined late. After the `last` look, the report is final.
  void call_roll(bool last);

  const SleepMap& sleeps_;
  std::unique_ptr<SessionOutput> output_;
  std::optional<AbsoluteClockSink> to_absolute_;
  WindowSink window_;
  View view_;
  std::optional<RollCall> roll_call_;  // From the end of a start until the session ends.
  StartReport start_report_;
  SessionConfig config_;
  // What the guests and the host are asked for on its behalf. A start changes them in that order, and until
  // it gets to the host, another session's start does not include what this one wants there.
  std::optional<SessionFilter> from_guests_;
  std::optional<SessionFilter> from_host_;
  Nanos end_at_ = kNever;  // It ends once the horizon has passed this.
  size_t backlog_limit_ = 0;
  std::optional<size_t> full_at_;  // Its backlog when it last came to have no room.
  bool choked_ = false;
};

}  // namespace hvtrace
