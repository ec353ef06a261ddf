// Text logs with a time on each line.
#include "base/error.hpp"
#include "base/text.hpp"
#include "import/importers.hpp"
#include "textlog/line_parser.hpp"

namespace hvtrace::import {
namespace {

// A whole number becomes a number, unless that would change how it is spelt.
void add_field(Draft& draft, const std::string& name, std::string_view text) {
  text = text.substr(0, text.find_last_not_of(" \t") + 1);
  const auto number = name == "text" ? std::nullopt : parse_integer<int64_t>(text);
  if (number && std::to_string(*number) == text) return draft.add(name, FieldType::kInt, *number);
  draft.add_text(name, text);
}

}  // namespace

bool has_log_line(std::string_view head) {
  textlog::LineParser parser;
  const auto lines = split(head, "\r\n");
  return std::any_of(lines.begin(), lines.end(),
                     [&](std::string_view line) { return parser.parse(line) != nullptr; });
}

void import_log(ByteStream& bytes, Stage& stage) {
  const InputOptions& options = stage.options();
  textlog::LineParser parser(options.pattern);
  // Seconds come out otherwise at another rate, and ticks do not.
  textlog::LineParser probe(options.pattern, Rate{1000, 1});
  std::optional<bool> in_ticks;
  const LaneId lane = stage.lane(stage.source(stage.machine(), options.stem(), SourceRole::kProcess), {});
  Draft draft;

  while (const auto text = bytes.next_line()) {
    const auto where = [&] { return "line " + std::to_string(bytes.line_number()); };
    const textlog::LogLine* line = parser.parse(*text);
    if (line == nullptr) {
      // What stands above the first record is a banner.
      if (!stage.empty()) stage.reject(where(), "it does not match the pattern, or its time is no time");
      continue;
    }
    if (!in_ticks && line->time.ticks != Ticks{0}) {
      const textlog::LogLine* again = probe.parse(*text);
      in_ticks = again != nullptr && again->time.ticks == line->time.ticks;
      if (*in_ticks) stage.clock.rate.reset();
      if (!*in_ticks && (options.rate || options.bits != 64)) {
        throw UsageError(where() + " gives its time in seconds, not ticks; leave out --rate and --bits");
      }
    }
    const auto stamp = stage.unwrap(raw(line->time.ticks));
    if (!stamp) {
      stage.reject(where(), "its time is out of range, or does not fit in --bits");
      continue;
    }
    draft.start("log", line->name, EventKind::kInstant);
    for (size_t i = 0; i < line->fields.size(); ++i)
      add_field(draft, parser.field_names()[i], line->fields[i]);
    stage.add({stage.keep_in_order(0, lane, *stamp), lane}, draft);
  }
  if (stage.empty())
    throw Error("no line matches; give a --pattern such as '^(?P<ts>[0-9.]+) (?P<name>\\S+) (?P<text>.*)'");
}

}  // namespace hvtrace::import
