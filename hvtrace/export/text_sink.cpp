#include "export/text_sink.hpp"

#include <ctime>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/text.hpp"
#include "export/json_text.hpp"
#include "export/quick_text.hpp"
#include "model/device_ids.hpp"

namespace hvtrace {
namespace {

constexpr size_t kFullTextBytes = size_t{64} << 10;
constexpr int kRecentValueBits = 6;
constexpr size_t kRecentThreads = 1024;
// The pieces of a line apart from its fields, and those of one field, are fewer than these.
constexpr size_t kPiecesOfLine = 24;
constexpr size_t kPiecesOfField = 4;

// A spreadsheet takes a cell that starts with one of these for a formula, even after spaces and in quotes.
std::string csv_cell(std::string_view bytes) {
  const std::string text = printable(bytes);
  const size_t first = text.find_first_not_of(' ');
  const bool formula =
      first != std::string::npos && std::string_view("=+-@").find(text[first]) != std::string::npos;
  std::string cell = formula ? "\"'" : "\"";
  for (const char byte : text) cell.append(byte == '"' ? 2 : 1, byte);
  return cell + '"';
}

std::string_view name_of(Route route) { return route == Route::kLate ? "late" : "deferred"; }

bool is_among(std::string_view word, std::string_view words) {
  const std::vector<std::string_view> all = split(words, " ");
  return std::find(all.begin(), all.end(), word) != all.end();
}

// The kernel stores both of these as plain numbers, so only their names tell them.
bool is_device(const Schema& schema, const Field& field) {
  return field.type <= FieldType::kUint && is_among(field.name, "dev s_dev old_dev host_disk") &&
         is_among(schema.category, "block ext4 f2fs filemap iomap jbd2 vm xfs");
}

bool is_address(const Schema& schema, const Field& field) {
  if (field.type != FieldType::kUint && field.type != FieldType::kInt) return false;
  return is_among(field.name,
                  "ip parent_ip rip guest_rip vcpu_pc addr address fault_address gpa gva hva call_site "
                  "__probe_ip __probe_ret_ip __probe_func") ||
         (schema.category == "raw_syscalls" && field.name.starts_with("args"));
}

// With three digits, rounded up so that it still holds.
std::string format_bound(Nanos bound) {
  if (is_unknown(bound)) return " ±?";
  Nanos step = 1ns;
  while (bound / step >= 1000) step *= 10;
  std::string text = format_duration((bound + step - 1ns) / step * step);
  std::erase(text, ' ');
  return " ±" + text;
}

}  // namespace

// Makes the lines. What is the same for every record of a schema, a lane or a thread is prepared once.
class TextLines {
 public:
  TextLines(const Catalog& catalog, TextFormat format, TextTimes times)
      : catalog_(catalog), format_(format), times_(times) {}

  void add_schema(const Schema& schema);
  void add_lane(const LaneInfo& lane);
  void forget_thread(Tid tid) { threads_[static_cast<size_t>(tid) % kRecentThreads].known = false; }

  // Valid until the next call.
  std::string_view arguments_of(const Event& event);
  // Prints events until the buffer is full, and returns the rest.
  std::span<const Event> print(std::span<const Event> events, ByteBuffer& out) {
    return format_ == TextFormat::kText        ? print_as<TextFormat::kText>(events, out)
           : format_ == TextFormat::kJsonLines ? print_as<TextFormat::kJsonLines>(events, out)
                                               : print_as<TextFormat::kCsv>(events, out);
  }

 private:
  enum class Form : uint8_t { kSigned, kUnsigned, kString, kSymbol, kDuration, kDevice, kAddress, kOther };

  struct RecentValue {
    std::optional<Word> value;
    Snippet text;
  };

  struct FieldText {
    Snippet key;  // With the separator before it.
    Form form;
    bool has_tail;
    uint8_t index;
    std::vector<RecentValue> recent{};  // For kSymbol: by a hash of the value.
  };

  struct SchemaText {
    Snippet head;
    std::vector<FieldText>
        fields;  // JSON has the duration and the flow beside the arguments, not among them.
    size_t field_count = 0;
    std::optional<size_t> flow;
    bool span = false;
  };

  struct LaneText {
    Snippet head;
    Snippet place;
    SourceId source{};
  };

  struct ThreadText {
    bool known = false;
    Tid tid = kNoTid;
    SourceId source{};
    Snippet text;
  };

  template <TextFormat Format>
  std::span<const Event> print_as(std::span<const Event> events, ByteBuffer& out);
  static LinePrinter printer_for(ByteBuffer& out, const Event& event, const SchemaText& schema);
  const Snippet& thread_text(const Event& event, SourceId source);
  std::string describe_thread(const Event& event) const;
  const std::string& general_value(const Event& event, size_t index);
  const std::string& for_people(Word value, Form form);
  void print_time(LinePrinter& line, const Event& event);
  const Snippet& symbol_text(const Event& event, FieldText& field);
  void remember_symbol(const Event& event, size_t index, RecentValue& recent);
  void print_fields(LinePrinter& line, const Event& event, SchemaText& schema);
  void print_arguments(LinePrinter& line, const Event& event, SchemaText& schema);

  const Catalog& catalog_;
  DeviceIds devices_{catalog_};
  TextFormat format_;
  TextTimes times_;
  // The texts of the latest bound and the latest second, which most neighbours share.
  std::pair<Nanos, Snippet> bound_;
  std::pair<std::optional<std::time_t>, Snippet> second_;
  std::vector<SchemaText> schemas_;
  std::vector<LaneText> lanes_;
  std::vector<ThreadText> threads_{kRecentThreads};  // By the low bits of the id.
  ByteBuffer cell_;
  std::string value_;
};

void TextLines::add_schema(const Schema& schema) {
  SchemaText& text = schemas_.emplace_back();
  const std::string kind(name_of(schema.kind));
  const std::string name = schema.full_name();
  if (format_ == TextFormat::kText) {
    text.head = Snippet(" " + printable(name) + (schema.kind == EventKind::kInstant ? "" : " " + kind));
  } else if (format_ == TextFormat::kJsonLines) {
    text.head = Snippet(R"(,"kind":")" + kind + R"(","name":)" + json_string(name));
  } else {
    text.head = Snippet("," + kind + "," + csv_cell(name));
  }
  text.field_count = schema.fields.size();
  text.flow = schema.find(FieldType::kFlow);
  text.span = schema.kind == EventKind::kSpan;

  for (size_t i = 0; i < schema.fields.size(); ++i) {
    const Field& field = schema.fields[i];
    const bool json = format_ != TextFormat::kText;
    if (json && (i == text.flow || field.type == FieldType::kDuration)) continue;
    const Form form = field.type == FieldType::kString                                   ? Form::kString
                      : field.type == FieldType::kDuration                               ? Form::kDuration
                      : !has_tail(field.type) && !field.symbols.empty()                  ? Form::kSymbol
                      : !json && is_device(schema, field)                                ? Form::kDevice
                      : !json && is_address(schema, field)                               ? Form::kAddress
                      : field.type == FieldType::kInt                                    ? Form::kSigned
                      : field.type == FieldType::kUint || field.type == FieldType::kFlow ? Form::kUnsigned
                                                                                         : Form::kOther;
    const std::string key = json ? (text.fields.empty() ? "" : ",") + json_string(field.name) + ":"
                                 : " " + printable(field.name) + "=";
    text.fields.push_back({Snippet(key), form, has_tail(field.type), static_cast<uint8_t>(i)});
  }
}

void TextLines::add_lane(const LaneInfo& lane) {
  const SourceInfo& source = catalog_.source(lane.source);
  const std::string& machine = catalog_.machine(source.machine).name;
  const std::string cpu = lane.spec.kind == LaneKind::kCpu ? std::to_string(lane.spec.cpu) : "";
  const bool queue = lane.spec.kind == LaneKind::kQueue;
  std::string head;
  std::string place;
  if (format_ == TextFormat::kText) {
    head =
        " " + printable(machine) + "/" + printable(queue ? devices_.distinct_name(source.id) : source.name);
    head += queue ? " [" + printable(lane.spec.name) + "]" : cpu.empty() ? "" : " [" + cpu + "]";
  } else if (format_ == TextFormat::kJsonLines) {
    head = R"(,"machine":)" + json_string(machine) + R"(,"source":)" + json_string(source.name);
    place = queue ? R"(,"lane":)" + json_string(lane.spec.name) : cpu.empty() ? "" : R"(,"cpu":)" + cpu;
  } else {
    head = "," + csv_cell(machine) + "," + csv_cell(source.name);
    place = "," + cpu + "," + (queue ? csv_cell(lane.spec.name) : "");
  }
  lanes_.push_back({Snippet(head), Snippet(place), lane.source});
}

[[gnu::noinline]] std::string TextLines::describe_thread(const Event& event) const {
  std::string text;
  if (format_ == TextFormat::kText) {
    if (event.tid == kNoTid) return text;
    text += ' ';
    if (const ThreadName* known = catalog_.thread(catalog_.source_of(event.lane).machine, event.tid)) {
      append_escaped(text, known->name);
    }
    text += '-';
    append_number(text, raw(event.tid));
    return text;
  }
  const auto append_id = [&](std::string_view key, int32_t id) {
    if (format_ == TextFormat::kCsv || id >= 0) text += format_ == TextFormat::kCsv ? "," : key;
    if (id >= 0) append_number(text, id);
  };
  append_id(R"(,"pid":)", raw(catalog_.pid_of(event)));
  append_id(R"(,"tid":)", raw(event.tid));
  return text;
}

inline const Snippet& TextLines::thread_text(const Event& event, SourceId source) {
  ThreadText& recent = threads_[static_cast<size_t>(event.tid) % kRecentThreads];
  if (!recent.known || recent.tid != event.tid || recent.source != source) [[unlikely]]
    recent = {true, event.tid, source, Snippet(describe_thread(event))};
  return recent.text;
}

// Prints any field, slowly. Valid until the next call.
[[gnu::noinline]] const std::string& TextLines::general_value(const Event& event, size_t index) {
  value_.clear();
  append_value(value_, event, catalog_.schema(event.schema), index, format_ != TextFormat::kText);
  return value_;
}

// Valid until the next call.
[[gnu::noinline]] const std::string& TextLines::for_people(Word value, Form form) {
  value_ = form == Form::kDevice ? format_disk(DiskId{static_cast<uint32_t>(value)}) : "0x";
  if (form == Form::kAddress) append_number(value_, value, 16);
  return value_;
}

[[gnu::always_inline]] inline void TextLines::print_time(LinePrinter& line, const Event& event) {
  if (times_ == TextTimes::kOfTrace) {
    line.seconds(event.time);
  } else {
    const Nanos time = event.time - catalog_.trace().start + catalog_.trace().wall_clock_at_start;
    const auto whole = std::chrono::floor<std::chrono::seconds>(time);
    if (const std::time_t second = whole.count(); second_.first != second) {
      std::tm parts{};
      std::array<char, Snippet::kShortBytes> date{};
      std::strftime(date.data(), date.size(), "%FT%T", ::gmtime_r(&second, &parts));
      second_ = {second, Snippet(date.data())};
    }
    (line << second_.second).fraction(time - whole);
    line << 'Z';
  }
  if (event.error == 0ns) return;
  if (bound_.first != event.error) bound_ = {event.error, Snippet(format_bound(event.error))};
  line << bound_.second;
}

[[gnu::noinline]] void TextLines::remember_symbol(const Event& event, size_t index, RecentValue& recent) {
  recent = {event.payload[index], Snippet(general_value(event, index))};
}

inline const Snippet& TextLines::symbol_text(const Event& event, FieldText& field) {
  if (field.recent.empty()) [[unlikely]]
    field.recent.resize(size_t{1} << kRecentValueBits);
  const Word value = event.payload[field.index];
  RecentValue& recent = field.recent[value * 0x9e3779b97f4a7c15U >> (64 - kRecentValueBits)];
  if (recent.value != value) [[unlikely]]
    remember_symbol(event, field.index, recent);
  return recent.text;
}

inline LinePrinter TextLines::printer_for(ByteBuffer& out, const Event& event, const SchemaText& schema) {
  return {out, kPiecesOfLine + kPiecesOfField * schema.field_count, event.payload_words * sizeof(Word)};
}

// As append_value() would, with short cuts for what is common.
[[gnu::always_inline]] inline void TextLines::print_fields(LinePrinter& line, const Event& event,
                                                           SchemaText& schema) {
  const Word* const slots = event.payload;
  const Word* tail = slots + schema.field_count;
  for (FieldText& field : schema.fields) {
    const Word slot = slots[field.index];
    const Form form = field.form;
    line << field.key;
    if (form == Form::kSigned) {
      line << static_cast<int64_t>(slot);
    } else if (form == Form::kString && line.quoted_if_plain(tail, slot)) {
      tail += words_for(slot);
    } else if (form == Form::kSymbol) {
      line << symbol_text(event, field);
    } else if (form == Form::kUnsigned) {
      line << slot;
    } else if (form == Form::kDevice || form == Form::kAddress) {
      line.any_text(for_people(slot, form));
    } else {
      line.any_text(general_value(event, field.index));
      if (form == Form::kDuration) line << "ns";
      if (field.has_tail) tail += words_for(slot);
    }
  }
}

// As a JSON object.
[[gnu::always_inline]] inline void TextLines::print_arguments(LinePrinter& line, const Event& event,
                                                              SchemaText& schema) {
  print_fields(line << '{', event, schema);
  line << '}';
}

std::string_view TextLines::arguments_of(const Event& event) {
  SchemaText& schema = schemas_[raw(event.schema)];
  cell_.clear();
  LinePrinter cell = printer_for(cell_, event, schema);
  print_arguments(cell, event, schema);
  cell.done();
  return cell_.view();
}

template <TextFormat Format>
std::span<const Event> TextLines::print_as(std::span<const Event> events, ByteBuffer& out) {
  for (; !events.empty() && out.size() < kFullTextBytes; events = events.subspan(1)) {
    const Event& event = events.front();
    SchemaText& schema = schemas_[raw(event.schema)];
    const LaneText& lane = lanes_[raw(event.lane)];
    const Snippet& thread = thread_text(event, lane.source);
    const bool on_side = event.route != Route::kOrdered;
    LinePrinter line = printer_for(out, event, schema);

    if constexpr (Format == TextFormat::kText) {
      print_time(line, event);
      print_fields(line << lane.head << thread << schema.head, event, schema);
      if (on_side) (line << " (").any_text(name_of(event.route)) << ')';
    } else if constexpr (Format == TextFormat::kJsonLines) {
      line << R"({"ts":)" << event.time.count() << R"(,"err":)" << event.error.count();
      line << lane.head << schema.head << lane.place << thread;
      if (schema.span) line << R"(,"dur":)" << event.duration().count();
      if (schema.flow && event.payload[*schema.flow] != 0)
        line << R"(,"flow":)" << event.payload[*schema.flow];
      if (on_side) (line << ",\"").any_text(name_of(event.route)) << "\":true";
      print_arguments(line << R"(,"args":)", event, schema);
      line << '}';
    } else {
      line << event.time.count() << ',' << event.error.count();
      line << lane.head << schema.head << lane.place << thread << ',';
      if (schema.span) line << event.duration().count();
      line << ',';
      if (schema.flow && event.payload[*schema.flow] != 0) line << event.payload[*schema.flow];
      line << ',';
      if (on_side) line.any_text(name_of(event.route));
      (line << ',').any_text(csv_cell(arguments_of(event)));
    }
    (line << '\n').done();
  }
  return events;
}

JsonArguments::JsonArguments(const Catalog& catalog)
    : catalog_(catalog),
      lines_(std::make_unique<TextLines>(catalog, TextFormat::kJsonLines, TextTimes::kOfTrace)) {}

JsonArguments::~JsonArguments() = default;

std::string_view JsonArguments::of(const Event& event) {
  while (schemas_ <= raw(event.schema)) lines_->add_schema(catalog_.schemas()[schemas_++]);
  return lines_->arguments_of(event);
}

TextSink::TextSink(OutputFile file, TextFormat format, TextTimes times)
    : file_(std::move(file)), lines_(std::make_unique<TextLines>(catalog(), format, times)) {
  if (format == TextFormat::kCsv) {
    out_ << "ts,err,machine,source,kind,name,cpu,lane,pid,tid,dur,flow,route,args\n";
  }
}

TextSink::~TextSink() = default;

void TextSink::define(const Definition& definition) {
  if (const auto* schema = std::get_if<SchemaInfo>(&definition)) lines_->add_schema(schema->schema);
  if (const auto* lane = std::get_if<LaneInfo>(&definition)) lines_->add_lane(*lane);
  if (const auto* renamed = std::get_if<ThreadInfo>(&definition)) lines_->forget_thread(renamed->thread.tid);
}

void TextSink::consume(std::span<const Event> events) {
  while (!events.empty()) {
    events = lines_->print(events, out_);
    if (out_.size() >= kFullTextBytes) flush();
  }
}

void TextSink::flush() {
  file_.write(out_.view());
  out_.clear();
}

}  // namespace hvtrace
