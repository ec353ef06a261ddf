#include "query/subject.hpp"

#include <array>

#include "base/text.hpp"
#include "model/slices.hpp"

namespace hvtrace::query {
namespace {

template <class Number, class... Base>
std::string digits_of(Number number, Base... base) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), number, base...).ptr};
}

std::string digits_of_wide(Int128 number) {
  if (number >= INT64_MIN && number <= INT64_MAX) return digits_of(static_cast<int64_t>(number));
  return digits_of_wide(number / 10) + digits_of(std::abs(static_cast<int>(number % 10)));
}

Datum id_unless_negative(int32_t id) { return id < 0 ? Datum{} : Datum::of(id); }

}  // namespace

std::optional<Nanos> Subject::duration() const {
  if (other_half != nullptr) {
    if (is_missed_end(catalog.schema(other_half->schema)) || is_missed_end(catalog.schema(event.schema)))
      return std::nullopt;
    return std::chrono::abs(other_half->time - event.time);
  }
  if (catalog.schema(event.schema).kind == EventKind::kSpan) return event.duration();
  return std::nullopt;
}

std::optional<std::string> Datum::name() const {
  const FieldType stored = field != nullptr ? field->type : FieldType::kInt;
  if (type == Type::kText) return stored == FieldType::kBytes ? to_hex(text) : std::string(text);
  if (type != Type::kInteger || field == nullptr) return std::nullopt;
  if (auto symbol = field->symbol_for(static_cast<uint64_t>(integer))) return symbol;
  if (stored == FieldType::kBool) return integer != 0 ? "true" : "false";
  if (stored == FieldType::kAddress) return "0x" + digits_of(static_cast<uint64_t>(integer), 16);
  return std::nullopt;
}

std::string Datum::to_string() const {
  if (auto named = name()) return *named;
  return type == Type::kInteger ? digits_of_wide(integer) : type == Type::kReal ? digits_of(real) : "";
}

Datum argument_of(const Event& event, const Schema& schema, size_t index) {
  const FieldType type = schema.fields[index].type;
  const bool is_signed = type == FieldType::kInt || type == FieldType::kTime || type == FieldType::kDuration;
  Datum datum = has_tail(type)              ? Datum::of_text(event.text(schema, index))
                : type == FieldType::kFloat ? Datum::of_real(event.real(index))
                : type == FieldType::kBool  ? Datum::of(event.payload[index] != 0 ? 1 : 0)
                : is_signed                 ? Datum::of(event.integer(index))
                                            : Datum::of(event.payload[index]);
  datum.field = &schema.fields[index];
  return datum;
}

const std::vector<std::string>& Property::names() {
  static const std::vector<std::string> kNames{"ts",      "err",    "dur",  "cpu",      "pid",
                                               "tid",     "flow",   "name", "category", "kind",
                                               "machine", "source", "lane", "comm"};
  return kNames;
}

std::optional<Property> Property::named(std::string_view name) {
  constexpr std::string_view kPrefix = "args.";
  if (name.starts_with(kPrefix)) return Property(Key::kArgument, name.substr(kPrefix.size()));
  const auto found = std::find(names().begin(), names().end(), name);
  if (found == names().end()) return std::nullopt;
  return Property(static_cast<Key>(found - names().begin()), {});
}

const Property::Known& Property::known(const Catalog& catalog, SchemaId schema) const {
  if (raw(schema) >= known_.size()) known_.resize(catalog.schemas().size());
  Known& entry = known_[raw(schema)];
  if (!entry.filled) {
    const Schema& shape = catalog.schema(schema);
    entry = {true, key_ == Key::kFlow ? shape.find(FieldType::kFlow) : shape.find(argument_),
             key_ == Key::kName ? shape.full_name() : ""};
  }
  return entry;
}

Datum Property::read_field(const Subject& subject) const {
  for (const Event* event : {&subject.event, subject.other_half}) {
    if (event == nullptr) continue;
    const std::optional<size_t> index = known(subject.catalog, event->schema).index;
    if (index && (key_ != Key::kFlow || event->payload[*index] != 0)) {
      return argument_of(*event, subject.catalog.schema(event->schema), *index);
    }
  }
  return {};
}

Datum Property::read(const Subject& subject) const {
  const Catalog& catalog = subject.catalog;
  const Event& event = subject.event;
  const LaneSpec& lane = catalog.lane(event.lane).spec;
  switch (key_) {
    case Key::kTs:
      return Datum::of(event.time.count());
    case Key::kErr:
      return Datum::of(event.error.count());
    case Key::kDur: {
      const std::optional<Nanos> duration = subject.duration();
      return duration ? Datum::of(duration->count()) : Datum{};
    }
    case Key::kCpu:
      return lane.kind == LaneKind::kCpu ? Datum::of(lane.cpu) : Datum{};
    case Key::kPid:
      return id_unless_negative(raw(catalog.pid_of(event)));
    case Key::kTid:
      return id_unless_negative(raw(event.tid));
    case Key::kName:
      return Datum::of_text(known(catalog, event.schema).full_name);
    case Key::kCategory:
      return Datum::of_text(catalog.schema(event.schema).category);
    case Key::kKind:
      return Datum::of_text(name_of(catalog.schema(event.schema).kind));
    case Key::kMachine:
      return Datum::of_text(catalog.machine(catalog.source_of(event.lane).machine).name);
    case Key::kSource:
      return Datum::of_text(catalog.source_of(event.lane).name);
    case Key::kLane:
      return lane.kind == LaneKind::kQueue ? Datum::of_text(lane.name) : Datum{};
    case Key::kComm: {
      const ThreadName* thread = catalog.thread(catalog.source_of(event.lane).machine, event.tid);
      return thread != nullptr ? Datum::of_text(thread->name) : Datum{};
    }
    case Key::kFlow:
    case Key::kArgument:
      break;
  }
  return read_field(subject);
}

}  // namespace hvtrace::query
