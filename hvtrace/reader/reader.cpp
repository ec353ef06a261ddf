#include <hvtrace/reader.hpp>

#include "file/trace_file.hpp"
#include "model/slices.hpp"

namespace hvtrace {
namespace {

static_assert(raw(Record::Kind::kCounter) == raw(EventKind::kLast));

Record::Argument argument_of(const Event& event, const Schema& schema, size_t index) {
  const Field& field = schema.fields[index];
  if (has_tail(field.type)) return {field.name, event.text(schema, index), {}};
  if (field.type == FieldType::kFloat) return {field.name, event.real(index), {}};
  if (field.type == FieldType::kBool) return {field.name, event.payload[index] != 0, {}};
  std::string symbol = field.symbol_for(event.payload[index]).value_or("");
  if (field.type == FieldType::kInt || field.type == FieldType::kTime) {
    return {field.name, event.integer(index), std::move(symbol)};
  }
  return {field.name, event.payload[index], std::move(symbol)};
}

std::optional<int32_t> unless_negative(int32_t id) { return id < 0 ? std::nullopt : std::optional(id); }

}  // namespace

// Turns the file's pushes into pulls: each step of the replay fills a buffer, which next() empties.
class Reader::State final : public Consumer {
 public:
  State(const std::string& path, const Options& options)
      : file(path), step_(file.start_replay(*this, file.window(options.from, options.to))) {}

  const Record* next() {
    while (left_.empty() && more_) {
      buffer_.clear();
      more_ = step_();
      left_ = buffer_.events();
    }
    if (left_.empty()) return nullptr;
    fill(left_.front());
    left_ = left_.subspan(1);
    return &record_;
  }

  void define(const Definition& definition) override {
    if (const auto* info = std::get_if<SchemaInfo>(&definition)) names_.push_back(info->schema.full_name());
  }
  void consume(std::span<const Event> events) override {
    for (const Event& event : events) buffer_.push(event);
  }

  TraceFile file;

 private:
  std::optional<Nanos> duration_of(const Event& event, EventKind kind) {
    if (kind == EventKind::kSpan) return event.duration();
    if (kind == EventKind::kBegin) open_.begin(stack_of(catalog(), event), event.schema) = event.time;
    if (kind != EventKind::kEnd) return std::nullopt;
    const auto* slice = open_.end(stack_of(catalog(), event), event.schema).slice;
    return slice != nullptr ? std::optional(event.time - slice->note) : std::nullopt;
  }

  void fill(const Event& event) {
    const Schema& schema = catalog().schema(event.schema);
    const SourceInfo& source = catalog().source_of(event.lane);
    const LaneSpec& lane = catalog().lane(event.lane).spec;
    const ThreadName* thread = catalog().thread(source.machine, event.tid);
    record_ = {.ts = event.time,
               .err = event.error,
               .dur = duration_of(event, schema.kind),
               .kind = static_cast<Record::Kind>(schema.kind),
               .machine = catalog().machine(source.machine).name,
               .source = source.name,
               .name = names_[raw(event.schema)],
               .lane = lane.kind == LaneKind::kQueue ? lane.name : std::string_view(),
               .comm = thread != nullptr ? thread->name : std::string_view(),
               .cpu = lane.kind == LaneKind::kCpu ? std::optional(lane.cpu) : std::nullopt,
               .pid = unless_negative(raw(catalog().pid_of(event))),
               .tid = unless_negative(raw(event.tid)),
               .args = std::move(record_.args)};
    record_.args.clear();
    for (size_t i = 0; i < schema.fields.size(); ++i) {
      if (schema.fields[i].type == FieldType::kFlow && record_.flow == 0) {
        record_.flow = event.payload[i];
      } else if (schema.fields[i].type != FieldType::kDuration) {
        record_.args.push_back(argument_of(event, schema, i));
      }
    }
  }

  std::function<bool()> step_;
  bool more_ = true;
  std::vector<std::string> names_;                  // By schema.
  SliceTracker<Nanos> open_{catalog(), kAnyDepth};  // With the time of each begin.
  EventBuffer buffer_;
  std::span<const Event> left_;
  Record record_;
};

const Record::Argument* Record::find(std::string_view argument) const {
  const auto found =
      std::find_if(args.begin(), args.end(), [&](const Argument& one) { return one.name == argument; });
  return found == args.end() ? nullptr : &*found;
}

Reader::Reader(const std::string& path) : Reader(path, {}) {}
Reader::Reader(const std::string& path, const Options& options)
    : state_(std::make_unique<State>(path, options)) {}
Reader::Reader(Reader&&) noexcept = default;
Reader& Reader::operator=(Reader&&) noexcept = default;
Reader::~Reader() = default;

const Record* Reader::next() { return state_->next(); }
Nanos Reader::start() const { return state_->file.catalog().trace().start; }
bool Reader::complete() const { return state_->file.complete(); }

}  // namespace hvtrace
