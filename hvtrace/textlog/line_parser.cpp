#include "textlog/line_parser.hpp"

#include <re2/re2.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace hvtrace::textlog {
namespace {

// Not anchored, because a shell's prompt may stand in front. A thread's name may stand before the module.
constexpr const char* kZephyr = R"(\[ *(?P<ts>[0-9][0-9:.,]*)\][ \t]+<(?P<level>err|wrn|inf|dbg)>[ \t]+)"
                                R"((?:\[[^\]]*\] +)?(?:(?P<name>[\w.-]+):(?:[ \t]+|$))?(?P<text>.*))";
// The second bracket holds the caller's id.
constexpr const char* kKernel =
    R"(^[ \t]*(?:<(?P<level>\d+)>)?\[ *(?P<ts>\d+\.\d+)\](?:\[ *[TC]\d+\])?[ \t]*)"
    R"((?:(?P<name>[A-Za-z_][\w.-]*):(?:[ \t]+|$))?(?P<text>.*))";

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
  std::vector<re2::StringPiece> groups;
  size_t ts_group = 0;
  size_t name_group = 0;             // 0 if there is none.
  std::vector<size_t> field_groups;  // In the order of field_names_.

  std::string_view group(size_t index) const { return {groups[index].data(), groups[index].size()}; }
};

LineParser::LineParser(const std::string& pattern, Rate rate) : rate_(rate) {
  if (pattern.empty() || pattern == "zephyr") add_pattern(kZephyr);
  if (pattern.empty() || pattern == "kernel") add_pattern(kKernel);
  if (patterns_.empty()) add_pattern(pattern);
}

LineParser::LineParser(LineParser&&) noexcept = default;
LineParser& LineParser::operator=(LineParser&&) noexcept = default;
LineParser::~LineParser() = default;

void LineParser::add_pattern(const std::string& expression) {
  RE2::Options options(RE2::Quiet);
  // Bytes, so that `.` also matches what a noisy serial line garbled.
  options.set_encoding(RE2::Options::EncodingLatin1);
  Pattern pattern{.expression = std::make_unique<RE2>(expression, options)};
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
  field_names_.clear();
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
      field_names_.push_back(name);
    }
  }
  if (pattern.ts_group == 0) refuse("has no group for the time; add (?P<ts>...), or give zephyr or kernel");
  if (field_names_.size() > kMaxLogFields) refuse("has too many groups; write (?:...) for those not wanted");
  patterns_.push_back(std::move(pattern));
}

bool LineParser::match(Pattern& pattern) {
  if (!pattern.expression->Match(text_, 0, text_.size(), RE2::UNANCHORED, pattern.groups.data(),
                                 static_cast<int>(pattern.groups.size()))) {
    return false;
  }
  const std::optional<Timestamp> time = parse_timestamp(pattern.group(pattern.ts_group), rate_);
  if (!time) return false;
  line_.time = *time;
  const bool named = pattern.name_group != 0 && !pattern.group(pattern.name_group).empty();
  line_.name = named ? pattern.group(pattern.name_group) : "message";
  line_.fields.clear();
  for (const size_t group : pattern.field_groups) line_.fields.push_back(pattern.group(group));
  return true;
}

const LogLine* LineParser::parse(std::string_view line) {
  copy_plain(line, text_);
  for (Pattern& pattern : patterns_) {
    if (match(pattern)) return &line_;
  }
  return nullptr;
}

}  // namespace hvtrace::textlog
