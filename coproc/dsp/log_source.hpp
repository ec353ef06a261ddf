// A text log as a source with its own clock.
#pragma once

#include <map>
#include <mutex>

#include "follower.hpp"
#include "log_clock.hpp"
#include "log_input.hpp"
#include "textlog/line_parser.hpp"
#include "textlog/line_splitter.hpp"

namespace hvtrace::dsp {

// All that a line says of the clock is that its time came before its arrival. Lines are held until the next
// flush: by then swapped ones can be sorted, and the quickest line shows which came too slowly for the
// ordered stream.
//
// The main thread and the source's callbacks take turns under mutex_.
class LogFollower final : public Follower {
 public:
  // Throws Error.
  explicit LogFollower(const LogSpec& spec);

  void step() override;

 private:
  struct Line {
    Ticks ticks;
    Nanos arrival;
    const hvt_event* event;
    std::vector<std::string> fields;
    bool ends_with_text;  // Its last field is `text`, which further lines may continue.
  };

  void enable(hvt_source* source);
  void flush();
  void disable();

  void take_in();
  void take_line(std::string_view text, Nanos arrival);
  bool take_notice(const textlog::Notice& notice);
  void note_hang_up();
  const hvt_event* event_for(std::string_view name);
  void write_held();

  const LogSpec spec_;
  const Rate rate_;
  std::unique_ptr<LogInput> input_;

  std::mutex mutex_;
  textlog::LineSplitter splitter_;
  textlog::LineParser parser_;
  LogClock clock_;
  hvt_source* source_ = nullptr;  // Set while a recording is on.
  hvt_lane* lane_ = nullptr;
  std::map<std::pair<std::string, std::vector<std::string>>, const hvt_event*>
      events_;  // By name and fields.
  std::vector<Line> held_;
  Ticks last_written_{};
  Nanos promised_{};  // The watermark.
  Nanos previous_flush_{};
  uint64_t parsed_ = 0;
  uint64_t unparsed_ = 0;
  uint64_t hang_ups_ = 0;
  std::string first_unparsed_;
  bool warned_of_rate_ = false;
  std::string failure_;  // Of the input, on whichever thread.

  OwnedSource registration_;  // Last, so that its callbacks end before the rest does.
};

}  // namespace hvtrace::dsp
