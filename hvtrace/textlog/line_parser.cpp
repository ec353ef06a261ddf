#include "textlog/line_parser.hpp"

#include <re2/re2.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace hvtrace::textlog {
namespace {

struct Preset {
  std::string_view name;
  std::string expression;
  bool dates_are_utc = false;
};

std::vector<Preset> presets() {
  const std::string name_and_text = R"((?:(?P<name>[A-Za-z_][\w.-]*):(?:[ \t]+|$))?(?P<text>.*))";
  const std::string iso_date =
      R"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?: ?(?:Z|UTC|[+-]\d\d:?\d\d)\b)?)";
  const std::string short_date = R"([A-Z][a-z]{2} +\d+ \d\d:\d\d:\d\d)";
  const std::string unit = R"((?P<name>[\w./@()-]+))";
  return {
      // Not anchored, because a shell's prompt may stand in front. A thread's name may stand before the
      // module.
      {"zephyr",
       R"(\[ *(?P<ts>-?[0-9][0-9:.,TZ -]*)\][ \t]+<(?P<level>err|wrn|inf|dbg)>[ \t]+)"
       R"((?:\[[^\]]*\] +)?(?:(?P<name>[\w./-]+):(?:[ \t]+|$))?(?P<text>.*))",
       true},
      // The second bracket holds the caller's id.
      {"kernel", R"(^[ \t]*(?:<(?P<level>\d+)>)?\[ *(?P<ts>-?\d+\.\d+|[A-Z][a-z]{2} )" + short_date +
                     R"( \d{4})\](?:\[ *[TC]\d+\])?[ \t]*)" + name_and_text},
      {"journal", R"(^[ \t]*(?P<ts>)" + short_date + R"((?:\.\d+)?)[ \t]+(?P<host>\S+)[ \t]+(?:)" + unit +
                      R"((?:\[(?P<pid>\d+)\])?:(?:[ \t]+|$))?(?P<text>.*))"},
      // After an ISO date, only a pid or the word "kernel" shows that the first word is a host.
      {"journal", R"(^[ \t]*(?P<ts>)" + iso_date + R"()[ \t]+(?P<host>[\w.-]+) )" + unit +
                      R"(\[(?P<pid>\d+)\]:[ \t]*(?P<text>.*))"},
      {"journal", R"(^[ \t]*(?P<ts>)" + iso_date +
                      R"()[ \t]+(?P<host>[\w.-]+) (?P<name>kernel)(?P<pid>):[ \t]*(?P<text>.*))"},
      {"iso", R"(^[ \t]*\[?(?P<ts>)" + iso_date + R"()\]?(?:[ \t]+|$))" +
                  R"((?:\[?(?P<level>TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL|CRITICAL)\]?:?[ \t]+)?)" +
                  name_and_text},
  };
}

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
// A record has 64 words of fields, and keeps some for itself.
constexpr size_t kMaxLogFields = 60;

void copy_plain(std::string_view line, std::string& out) {
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  out.clear();
  for (size_t escape = 0; (escape = line.find("\x1B[")) != std::string_view::npos;) {
    out += line.substr(0, escape);
    line.remove_prefix(escape + 2);
    // Parameters, then one final byte.
    while (!line.empty() && line.front() >= ' ' && line.front() <= '?') line.remove_prefix(1);
    if (!line.empty()) line.remove_prefix(1);
  }
  out += line;
  out.resize(out.find_last_not_of(" \t\r\n") + 1);
}

}  // namespace

struct LineParser::Pattern {
  std::unique_ptr<RE2> expression;
  bool dates_are_utc = false;
  std::vector<re2::StringPiece> groups{};
  size_t ts_group = 0;
  size_t name_group = 0;               // 0 if there is none.
  std::vector<size_t> field_groups{};  // In the order of its field names.

  std::string_view group(size_t index) const { return {groups[index].data(), groups[index].size()}; }
};

LineParser::LineParser(const std::string& pattern, TimeRules rules) : times_(rules) {
  for (const Preset& preset : presets()) {
    if (pattern.empty() || pattern == preset.name) add_pattern(preset.expression, preset.dates_are_utc);
  }
  if (patterns_.empty()) add_pattern(pattern, false);
}

LineParser::LineParser(LineParser&&) noexcept = default;
LineParser& LineParser::operator=(LineParser&&) noexcept = default;
LineParser::~LineParser() = default;

void LineParser::add_pattern(const std::string& expression, bool dates_are_utc) {
  RE2::Options options(RE2::Quiet);
  // Bytes, so that `.` also matches what a noisy serial line garbled.
  options.set_encoding(RE2::Options::EncodingLatin1);
  Pattern pattern{.expression = std::make_unique<RE2>(expression, options), .dates_are_utc = dates_are_utc};
  const auto refuse = [&](const std::string& why) {
    throw UsageError("the pattern '" + printable(expression) + "' " + why);
  };
  if (!pattern.expression->ok()) {
    refuse("is invalid (" + printable(pattern.expression->error()) +
           "); use RE2's syntax, with groups such as (?P<ts>[0-9.]+)");
  }
  pattern.groups.resize(static_cast<size_t>(pattern.expression->NumberOfCapturingGroups()) + 1);
  const auto& names = pattern.expression->CapturingGroupNames();
  std::vector<std::string> taken;
  std::vector<std::string>& field_names = field_names_.emplace_back();
  for (size_t group = 1; group < pattern.groups.size(); ++group) {
    const auto named = names.find(static_cast<int>(group));
    const std::string name = named != names.end() ? named->second : "group" + std::to_string(group);
    if (std::ranges::count(taken, name) != 0) refuse("has two groups named " + name + "; rename one");
    taken.push_back(name);
    if (name == "ts") {
      pattern.ts_group = group;
    } else if (name == "name") {
      pattern.name_group = group;
    } else {
      pattern.field_groups.push_back(group);
      field_names.push_back(name);
    }
  }
  if (pattern.ts_group == 0)
    refuse("has no group for the time; add (?P<ts>...), or give zephyr, kernel, journal or iso");
  if (field_names.size() > kMaxLogFields) refuse("has too many groups; write (?:...) for those not wanted");
  patterns_.push_back(std::move(pattern));
}

bool LineParser::match(Pattern& pattern) {
  if (!pattern.expression->Match(text_, 0, text_.size(), RE2::UNANCHORED, pattern.groups.data(),
                                 static_cast<int>(pattern.groups.size()))) {
    return false;
  }
  const std::optional<Timestamp> time = times_.read(pattern.group(pattern.ts_group), pattern.dates_are_utc);
  if (!time) return false;
  line_.time = *time;
  const bool named = pattern.name_group != 0 && !pattern.group(pattern.name_group).empty();
  line_.name = named ? pattern.group(pattern.name_group) : "message";
  line_.fields.clear();
  for (const size_t group : pattern.field_groups) line_.fields.push_back(pattern.group(group));
  return true;
}

Notice LineParser::read_notice() {
  static const RE2 kDropped(R"((?:---|\*\*) (\d+)\+? (?:printk )?messages? dropped)", RE2::Latin1);
  static const RE2 kHeading(R"(^\s*TIMESTAMP\s*(?:\((s|ms|us|ns)\))?\s+DELTA\b)", RE2::Latin1);
  static const RE2 kJournalRule(R"(^-- .* --$)", RE2::Latin1);
  if (uint64_t count = 0; RE2::PartialMatch(text_, kDropped, &count)) return {Notice::Kind::kDropped, count};
  if (text_.find("*** Booting ") != std::string::npos) return {Notice::Kind::kBoot};
  if (std::string unit; RE2::PartialMatch(text_, kHeading, &unit)) {
    // sof-logger's. Its later versions leave the unit out.
    if (!times_.rules().unit) times_.rules().unit = parse_unit(unit.empty() ? "us" : unit);
    return {Notice::Kind::kDecoration};
  }
  if (text_.empty() || RE2::PartialMatch(text_, kJournalRule)) return {Notice::Kind::kDecoration};
  const size_t indent = text_.find_first_not_of(" \t");
  if (indent == 0 || !has_parsed_) return {};
  return {.kind = Notice::Kind::kContinuation, .text = std::string_view(text_).substr(indent)};
}

const LogLine* LineParser::parse(std::string_view line) {
  copy_plain(line, text_);
  static const RE2 kSofLine(R"(^\s*\[ *\d+\.\d+\] \( *(?:\d+\.\d+|NaN)\) c\d)", RE2::Latin1);
  if (!has_parsed_ && !times_.rules().unit && RE2::PartialMatch(text_, kSofLine)) {
    times_.rules().unit = 1us;
    unit_is_guessed_ = true;
  }
  for (size_t index = 0; index < patterns_.size(); ++index) {
    if (!match(patterns_[index])) continue;
    matched_ = index;
    has_parsed_ = true;
    return &line_;
  }
  notice_ = read_notice();
  return nullptr;
}

}  // namespace hvtrace::textlog
