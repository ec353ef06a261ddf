#include "import/json_lines.hpp"

#include <array>

#include "base/text.hpp"
#include "import/importers.hpp"

namespace hvtrace::import {
namespace {

constexpr std::array<std::string_view, 14> kOwnKeys{"ts",   "err",  "machine", "source",  "kind",
                                                    "name", "cpu",  "lane",    "pid",     "tid",
                                                    "dur",  "flow", "late",    "deferred"};

}  // namespace

void RecordLines::add(const JsonObject& object) {
  object_ = &object;
  if (object_->find("ph") != nullptr) throw BadLine{"it is a Chrome event, which belongs in a JSON array"};
  const auto time = whole_number("ts", -kNever.count(), kNever.count());
  if (!time) throw BadLine{"it has no \"ts\""};
  if (object_->text("name").empty()) throw BadLine{"it has no \"name\""};
  const Nanos error{whole_number("err", 0, kNever.count()).value_or(0)};
  const Place place = read_place();
  read_draft();
  const auto stamp = unwrapper_.next(*time);
  if (!stamp) throw BadLine{"its \"ts\" does not fit in --bits"};
  const Route route = is_true("late")       ? Route::kLate
                      : is_true("deferred") ? Route::kDeferred
                                            : Route::kOrdered;
  const LaneId lane = lane_of(stage_, place, draft_.category() == kMarkerCategory, *stamp);
  stage_.add({*stamp, lane, {}, place.tid, error, route}, draft_);
}

// Other tools write 12 as "12", 12.0 or 1.2e1.
std::optional<int64_t> RecordLines::whole_number(std::string_view key, int64_t least, int64_t most) const {
  if (object_->find(key) == nullptr) return std::nullopt;
  const std::string_view text = object_->text(key);
  auto number = parse_integer<int64_t>(text);
  if (!number) {
    number = parse_scaled(text, 0);
    const size_t point = text.find('.');
    const bool fraction = point != std::string_view::npos &&
                          text.find_first_of("eE") == std::string_view::npos &&
                          text.find_first_not_of('0', point + 1) != std::string_view::npos;
    if (fraction) number.reset();
  }
  if (number && *number >= least && *number <= most) return number;
  throw BadLine{"its \"" + std::string(key) + "\" is '" + object_->find(key)->text.substr(0, 40) +
                "', not a whole number" + (most == INT32_MAX ? "" : " of nanoseconds or ticks") +
                " in range"};
}

bool RecordLines::is_true(std::string_view key) const {
  return object_->find(key) != nullptr && object_->find(key)->text == "true";
}

Place RecordLines::read_place() const {
  const auto id = [&](std::string_view key) {
    return static_cast<int32_t>(whole_number(key, -1, INT32_MAX).value_or(-1));
  };
  Place place{.machine = object_->find("machine") != nullptr ? object_->text("machine") : "host",
              .source = object_->find("source") != nullptr ? object_->text("source") : stem_,
              .pid = Pid{id("pid")},
              .tid = Tid{id("tid")}};
  if (object_->find("lane") != nullptr) place.queue = object_->text("lane");
  if (id("cpu") >= 0) place.cpu = id("cpu");
  return place;
}

EventKind RecordLines::read_kind(bool has_duration) const {
  if (object_->find("kind") == nullptr) return has_duration ? EventKind::kSpan : EventKind::kInstant;
  for (uint8_t kind = 0; kind <= raw(EventKind::kLast); ++kind) {
    if (name_of(EventKind{kind}) == object_->text("kind")) return EventKind{kind};
  }
  throw BadLine{"its \"kind\" is not instant, begin, end, span or counter"};
}

void RecordLines::read_draft() {
  const auto duration = whole_number("dur", 0, kNever.count());
  const EventKind kind = read_kind(duration.has_value());
  draft_.start(object_->text("name"), kind);
  if (kind == EventKind::kSpan) {
    if (!duration) throw BadLine{"a span needs a \"dur\""};
    draft_.set_duration(*duration);
  }
  constexpr std::string_view kPrefix = "args.";
  // A counter's first argument is a number, even in quotes.
  bool needs_level = kind == EventKind::kCounter;
  for (const JsonObject::Member& member : object_->members()) {
    // Keys that mean nothing here are kept as arguments.
    const bool is_argument = member.key.starts_with(kPrefix);
    if (!is_argument && std::find(kOwnKeys.begin(), kOwnKeys.end(), member.key) != kOwnKeys.end()) continue;
    const std::string_view name = std::string_view(member.key).substr(is_argument ? kPrefix.size() : 0);
    const bool is_level = std::exchange(needs_level, false);
    member.type == JsonObject::Type::kString && !is_level ? add_text_or_symbol(draft_, name, member.text)
                                                          : member.add_to(draft_, name);
  }
  if (const std::string_view flow = object_->text("flow"); !flow.empty()) {
    draft_.add("flow", FieldType::kFlow, parse_id(flow).value_or(std::hash<std::string_view>()(flow)));
  }
}

RecordLines::RecordLines(Stage& stage) : stage_(stage), stem_(stage.options().stem()) {
  stage.clock.is_trace_time = !stage.options().rate;
  stage.is_own_export = true;
}

void import_json_lines(ByteStream& bytes, Stage& stage) {
  RecordLines records(stage);
  JsonReader reader;
  JsonObject object;
  while (auto line = bytes.next_line()) {
    try {
      if (line->starts_with("\xEF\xBB\xBF")) line->remove_prefix(3);
      if (const auto problem = reader.read_line(*line, object); !problem.empty())
        throw BadLine{"it is not JSON (" + std::string(problem) + ")"};
      records.add(object);
    } catch (const BadLine& bad) {
      stage.reject("line " + std::to_string(bytes.line_number()), bad.why);
    }
  }
}

}  // namespace hvtrace::import
