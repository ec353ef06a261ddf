// Chrome's Trace Event Format, as browsers, compilers and PyTorch write it. This file walks the outer array
// or object by hand, since writers that die leave them open, and careless ones write events that are no JSON.
#include "base/error.hpp"
#include "base/text.hpp"
#include "import/chrome_events.hpp"
#include "import/ftrace_text.hpp"
#include "import/importers.hpp"

namespace hvtrace::import {
namespace {

constexpr std::string_view kBlanksAndCommas{" \t\r\n,\0\x1a", 7};
// The members of the outer object that mean something here.
constexpr std::array<std::string_view, 5> kOuterKeys{R"("traceEvents")", R"("systemTraceEvents")",
                                                     R"("baseTimeNanoseconds")", R"("beginningOfTime")",
                                                     R"("viztracer_metadata")"};

class FileWalker {
 public:
  FileWalker(ByteStream& bytes, Stage& stage) : bytes_(bytes), stage_(stage), events_(stage) {}

  // `alone`: the trace is all of the file, and not a part of a page.
  void walk(bool alone) {
    bytes_.skip_byte_order_mark();
    is_object_ = accept('{');
    if (!is_object_ && !accept('['))
      throw Error(where() + ": it is not JSON, since a trace starts with [ or {");
    found_ = !is_object_;
    for (Within within = is_object_ ? Within::kMembers : Within::kEvents; next();) {
      if (within == Within::kNothing && !alone) break;
      within = within == Within::kEvents    ? step_in_events()
               : within == Within::kMembers ? step_in_members()
                                            : recover("Something follows the trace", 0);
    }
    if (!found_ && alone)
      throw Error("it has no \"traceEvents\" array; if it has one record a line, give --format jsonl");
    events_.finish();
  }

 private:
  enum class Within : uint8_t { kEvents, kMembers, kNothing };
  struct Position {
    uint64_t offset;
    uint64_t line;
  };

  // The next byte that is not a space or a comma.
  std::optional<char> next() {
    for (std::string_view ahead; !(ahead = bytes_.peek(1)).empty(); skip_byte(ahead.front())) {
      if (kBlanksAndCommas.find(ahead.front()) == std::string_view::npos) return ahead.front();
    }
    return std::nullopt;
  }

  void skip_byte(char byte) {
    line_ += byte == '\n' ? 1U : 0U;
    bytes_.skip(1);
  }

  bool accept(char sign) {
    if (next() != sign) return false;
    bytes_.skip(1);
    return true;
  }

  Position position() const { return {bytes_.offset(), line_}; }
  std::string where() const {
    return "line " + std::to_string(line_) + ", byte " + std::to_string(bytes_.offset());
  }

  // Returns what is wrong, or nothing. After a fault it stands just behind the value's first byte, since a
  // quote that is missing may have swallowed the start of what follows.
  std::string_view read_value() {
    next();
    const Position start = position();
    std::string_view problem = reader_.read_value(bytes_, line_, value_);
    if (problem.empty()) return {};
    if (bytes_.peek(1).empty()) problem = "It ends in the middle of a value";
    bytes_.rewind_to(start.offset);
    line_ = start.line;
    bytes_.take(1);
    return problem;
  }

  Within step_in_events() {
    if (accept(']')) return is_object_ ? Within::kMembers : Within::kNothing;
    if (const std::string_view problem = read_value(); !problem.empty()) return recover(problem, 1);
    add_event();
    return Within::kEvents;
  }

  void add_event() {
    // Some writers end the array with {}.
    if (value_.members().empty()) return;
    if (const std::string_view problem = events_.add(value_); !problem.empty())
      stage_.reject(where(), std::string(problem));
  }

  Within step_in_members() {
    if (accept('}')) return Within::kNothing;
    if (const std::string_view problem = read_value(); !problem.empty()) return recover(problem, 0);
    if (value_.find("ph") != nullptr) {
      // A stray bracket has ended the array too soon.
      add_event();
      return Within::kEvents;
    }
    const std::string key(value_.text(""));
    if (!accept(':')) return recover("A colon is missing", 0);
    if (key == "traceEvents" && accept('[')) {
      found_ = true;
      return Within::kEvents;
    }
    if (key == "systemTraceEvents" && accept('"')) {
      found_ = true;
      read_system_events();
      return Within::kMembers;
    }
    if (const std::string_view problem = read_value(); !problem.empty()) return recover(problem, 0);
    take_member(key);
    return Within::kMembers;
  }

  void take_member(const std::string& key) {
    const auto time_in = [&](std::string_view member, int shift) {
      const auto time = parse_scaled(value_.text(member), shift);
      if (!time) throw Error(where() + ": " + key + " is not a number; mend it there");
      return Nanos{*time};
    };
    if (key == "baseTimeNanoseconds") {
      if (std::exchange(has_base_, true) && stage_.clock.origin != time_in("", 0))
        throw Error(where() +
                    ": a second trace with another base time starts here; merge each as a file of its own");
      stage_.clock.origin = time_in("", 0);
    } else if (key == "beginningOfTime") {
      // These two, clang's and VizTracer's, leave the times as they are, and say when time 0 was.
      stage_.clock.wall_clock = time_in("", 3);
    } else if (key == "viztracer_metadata" && value_.find("baseTimeNanoseconds") != nullptr) {
      stage_.clock.wall_clock = time_in("baseTimeNanoseconds", 0);
    } else if (key == "otherData") {
      stage_.is_own_export |= value_.text("writer") == "hvtrace";
    }
  }

  // The string is ftrace's text, and may be of any length. So each of its lines is decoded by itself.
  void read_system_events() {
    FtraceText text(stage_);
    std::string line = "\"";
    uint64_t number = 0;
    const auto end_line = [&] {
      ++number;
      if (reader_.read_line(line + '"', value_).empty()) {
        text.add_line(value_.text(""), number);
      } else {
        stage_.reject("line " + std::to_string(number) + " of systemTraceEvents", "it is not JSON");
      }
      line.resize(1);
    };
    for (std::string_view ahead; !(ahead = bytes_.peek(2)).empty() && ahead.front() != '"';) {
      const std::string_view letter = bytes_.take(ahead.front() == '\\' ? 2 : 1);
      if (letter == "\\n" || letter == "\n") {
        end_line();
      } else if (letter != "\\r" && line.size() < ByteStream::kMaxLineBytes) {
        line += letter;
      }
    }
    bytes_.take(1);
    end_line();
    text.finish();
  }

  // Skips to the next whole event, or to a known member of the outer object. Each "ph" on the way was an
  // event's, and so is counted.
  Within recover(std::string_view problem, uint64_t least_lost) {
    const std::string place = where();
    uint64_t lost = 0;
    Within within = Within::kNothing;
    for (std::string_view ahead; within == Within::kNothing && !(ahead = bytes_.peek(32)).empty();) {
      const auto is_ahead = [&](std::string_view key) { return ahead.starts_with(key); };
      if (std::any_of(kOuterKeys.begin(), kOuterKeys.end(), is_ahead)) {
        is_object_ = true;
        within = Within::kMembers;
      } else if (ahead.front() != '{') {
        lost += is_ahead(R"("ph")") ? 1U : 0U;
        skip_byte(ahead.front());
      } else if (try_event()) {
        within = Within::kEvents;
      }
    }
    const std::string why = "it is not JSON (" + std::string(problem) + ")";
    if (std::max(lost, least_lost) > 0) {
      stage_.reject(place, why, std::max(lost, least_lost));
    } else if (!std::exchange(warned_, true)) {
      stage_.warn(place + ": " + why + ", but no event was lost there");
    }
    return within;
  }

  // At a brace. Unless an event starts there, it moves on by one byte.
  bool try_event() {
    const Position start = position();
    const std::string_view ahead = bytes_.peek(64).substr(1, 64);
    const size_t key = ahead.find_first_not_of(" \t\r\n");
    if (key != std::string_view::npos && ahead[key] == '"' && !ahead.substr(key).starts_with(kOuterKeys[0])) {
      if (!read_value().empty()) return false;
      if (value_.find("ph") != nullptr) {
        add_event();
        return true;
      }
      bytes_.rewind_to(start.offset);
      line_ = start.line;
    }
    bytes_.take(1);
    return false;
  }

  ByteStream& bytes_;
  Stage& stage_;
  ChromeEvents events_;
  JsonReader reader_;
  JsonObject value_;
  uint64_t line_ = 1;
  bool is_object_ = false;
  bool found_ = false;  // It has a place for events.
  bool has_base_ = false;
  bool warned_ = false;
};

}  // namespace

void import_chrome(ByteStream& bytes, Stage& stage) { FileWalker(bytes, stage).walk(true); }
void import_chrome_within(ByteStream& bytes, Stage& stage) { FileWalker(bytes, stage).walk(false); }

}  // namespace hvtrace::import
