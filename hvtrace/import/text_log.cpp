// Text logs with a time on each line.
#include <fmt/core.h>

#include <ctime>

#include "base/error.hpp"
#include "base/text.hpp"
#include "import/importers.hpp"
#include "textlog/line_parser.hpp"

namespace hvtrace::import {
namespace {

using textlog::LogLine;
using textlog::Notice;

// A whole number becomes a number, unless that would change how it is spelt.
void add_log_field(Draft& draft, const std::string& name, std::string_view text) {
  text = text.substr(0, text.find_last_not_of(" \t") + 1);
  const auto number = name == "text" ? std::nullopt : parse_integer<int64_t>(text);
  if (number && std::to_string(*number) == text) return draft.add(name, FieldType::kInt, *number);
  draft.add_text(name, text);
}

std::tm local_parts(Nanos time) {
  const std::time_t seconds = time / 1s;
  std::tm parts{};
  ::localtime_r(&seconds, &parts);
  return parts;
}

class LogImporter {
 public:
  LogImporter(ByteStream& bytes, Stage& stage)
      : bytes_(bytes),
        stage_(stage),
        parser_(stage.options().pattern, {.unit = stage.options().unit,
                                          .zone = stage.options().zone,
                                          .year = stage.options().year,
                                          .written = bytes.modified()}),
        lane_(stage.lane(stage.source(stage.machine(), stage.options().stem(), SourceRole::kProcess), {})) {}

  void read() {
    while (const auto text = bytes_.next_line()) {
      const LogLine* line = parser_.parse(*text);
      line != nullptr ? take(*line) : take(parser_.notice(), *text);
    }
    add_held();
    if (stage_.empty())
      throw Error("no line matches; give a --pattern such as '^(?P<ts>[0-9.]+) (?P<name>\\S+) (?P<text>.*)'");
    if (parser_.unit_is_guessed())
      stage_.warn("it looks like sof-logger's, so its times are taken as microseconds; if not, give --unit");
  }

 private:
  // A line waits here for those that continue it.
  struct Held {
    Staged record;
    std::string name;
    std::vector<std::string> fields;
    const std::vector<std::string>* field_names;
  };

  std::string where() const { return "line " + std::to_string(bytes_.line_number()); }

  void take(const Notice& notice, std::string_view line) {
    if (notice.kind == Notice::Kind::kBoot) {
      booted_ = true;
    } else if (notice.kind == Notice::Kind::kDropped) {
      add_held();
      dropped_ += notice.count;
      if (started_) add_dropped();
    } else if (notice.kind == Notice::Kind::kContinuation && held_ && !held_->fields.empty() &&
               held_->field_names->back() == "text") {
      std::string& text = held_->fields.back();
      if (text.size() <= kMaxStringBytes) text.append("\n").append(notice.text);
    } else if (notice.kind != Notice::Kind::kDecoration && (started_ || has_a_time(line))) {
      add_held();
      stage_.reject(where(), "it does not match the pattern, or its time is no time");
    }
  }

  void take(const LogLine& line) {
    add_held();
    const textlog::Timestamp& time = line.time;
    if (!in_ticks_ && time.ticks != Ticks{0}) settle_unit(time.counted);
    if (in_ticks_ == !time.counted && time.ticks != Ticks{0})
      return stage_.reject(where(), "it mixes ticks with seconds; give --unit for both");
    const std::optional<Stamp> stamp = place(time);
    if (!stamp) return stage_.reject(where(), "its time is out of range, or does not fit in --bits");
    started_ = true;
    add_dropped();
    // A date that is cut to the second may be that much too early.
    const Nanos error{time.dated && time.step > 1 ? time.step : 0};
    held_ = Held{{.stamp = *stamp, .lane = lane_, .error = error},
                 std::string(line.name),
                 {line.fields.begin(), line.fields.end()},
                 &parser_.field_names()};
  }

  void settle_unit(bool counted) {
    in_ticks_ = counted;
    if (counted) return stage_.clock.rate.reset();
    if (stage_.options().rate && stage_.options().bits == 64) {
      throw UsageError(where() +
                       " gives its time in seconds, not ticks; leave out --rate, or give --bits too for a "
                       "counter that wraps");
    }
    stage_.take_counter_as_period();
    unwrapper_.emplace(stage_);
  }

  std::optional<Stamp> place(const textlog::Timestamp& time) {
    const Int128 reading = time.negative ? -Int128{raw(time.ticks)} : Int128{raw(time.ticks)};
    const bool is_date = time.dated && reading >= kEarliestWallClock.count();
    const bool was_date = std::exchange(is_date_, is_date);
    const Int128 previous = std::exchange(reading_, reading);
    const Int128 start_up = stage_.rate().value_or(Rate{}).ticks_in(textlog::kLongestStartUp);
    const bool booted = std::exchange(booted_, false) && (reading < previous || previous > start_up);
    if (is_date) return place_date(time, was_date);

    const bool restarted = started_ && (booted || was_date);
    if (restarted) unwrapper_->restart();
    const std::optional<Stamp> stamp = unwrapper_->next(reading);
    if (!stamp) return std::nullopt;
    if (!restarted) return clock_.in_order(lane_, *stamp);
    stage_.warn_once("its writer restarts, so what follows is placed right after what came before");
    return clock_.after_break(lane_, *stamp, "restarted", -kNever.count());
  }

  Stamp place_date(const textlog::Timestamp& time, bool was_date) {
    const Stamp stamp{static_cast<int64_t>(reading_)};
    if (!date_shift_) explain_guesses(time);
    if (was_date || !started_) {
      date_shift_ = clock_.shift();
      return clock_.sorted_in(lane_, stamp);
    }
    // Dates keep their distances across a time in which the log had none.
    const Stamp placed = clock_.after_break(lane_, stamp, "set", date_shift_.value_or(-kNever.count()));
    if (!date_shift_) {
      stage_.clock.wall_clock = Nanos{-clock_.shift()};
      stage_.warn(where() + " is its first with a date, and is placed right after the line before it");
    }
    date_shift_ = clock_.shift();
    return placed;
  }

  void explain_guesses(const textlog::Timestamp& time) const {
    const std::tm parts = local_parts(as_nanos(time.ticks));
    if (time.year_is_guessed)
      stage_.warn(fmt::format("its dates have no year, and are taken to start in {}; if not, give --year",
                              parts.tm_year + 1900));
    if (time.zone_is_guessed)
      stage_.warn(fmt::format(
          "its dates have no zone, and are taken to be in this machine's, {}; if not, give --zone",
          parts.tm_zone));
  }

  void add_dropped() {
    if (dropped_ > 0) stage_.lose(clock_.last(), lane_, std::exchange(dropped_, 0), "messages dropped");
  }

  void add_held() {
    if (!held_) return;
    draft_.start("log", held_->name, EventKind::kInstant);
    for (size_t i = 0; i < held_->fields.size(); ++i)
      add_log_field(draft_, (*held_->field_names)[i], held_->fields[i]);
    stage_.add(held_->record, draft_);
    held_.reset();
  }

  ByteStream& bytes_;
  Stage& stage_;
  textlog::LineParser parser_;
  LaneId lane_;
  std::optional<Unwrapper> unwrapper_{stage_};  // Made anew once the unit is known.
  WriterClock clock_{stage_};
  std::optional<bool> in_ticks_;
  bool started_ = false;
  bool booted_ = false;  // A banner came after the latest line.
  Int128 reading_ = 0;   // These two are of the latest line.
  bool is_date_ = false;
  std::optional<int64_t> date_shift_;  // What is added to dates. Empty until the first.
  uint64_t dropped_ = 0;
  std::optional<Held> held_;
  Draft draft_;
};

}  // namespace

LogLineTest log_line_test() {
  return [parser = std::make_shared<textlog::LineParser>()](std::string_view line) {
    return parser->parse(line) != nullptr;
  };
}

void import_log(ByteStream& bytes, Stage& stage) { LogImporter(bytes, stage).read(); }

}  // namespace hvtrace::import
