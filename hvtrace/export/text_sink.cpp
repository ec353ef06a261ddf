#include "export/text_sink.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "export/json_text.hpp"
#include "export/quick_text.hpp"

namespace hvtrace {
namespace {

constexpr size_t kFullTextBytes = size_t{256} << 10;
constexpr int kRecentValueBits = 6;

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

}  // namespace

TextSink::TextSink(OutputFile file, TextFormat format) : file_(std::move(file)), format_(format) {
  if (format == TextFormat::kCsv)
    out_ << "ts,err,machine,source,kind,name,cpu,lane,pid,tid,dur,flow,route,args\n";
}

void TextSink::define(const Definition& definition) {
  if (const auto* schema = std::get_if<SchemaInfo>(&definition)) add_schema(schema->schema);
  if (const auto* lane = std::get_if<LaneInfo>(&definition)) add_lane(*lane);
  if (const auto* renamed = std::get_if<ThreadInfo>(&definition))
    threads_[static_cast<size_t>(renamed->thread.tid) % kRecentThreads].tid.reset();
}

void TextSink::add_schema(const Schema& schema) {
  SchemaText& text = schemas_.emplace_back();
  const std::string kind(name_of(schema.kind));
  if (format_ == TextFormat::kText) {
    text.head = " " + printable(schema.full_name()) + (schema.kind == EventKind::kInstant ? "" : " " + kind);
  } else if (format_ == TextFormat::kJsonLines) {
    text.head = R"(,"kind":")" + kind + R"(","name":)" + json_string(schema.full_name());
  } else {
    text.head = "," + kind + "," + csv_cell(schema.full_name());
  }
  for (const Field& field : schema.fields) {
    text.fields.push_back(
        {format_ == TextFormat::kText ? " " + printable(field.name) + "=" : json_string(field.name) + ":",
         field.type, !has_tail(field.type) && !field.symbols.empty()});
  }
  text.flow = schema.find(FieldType::kFlow);
}

void TextSink::add_lane(const LaneInfo& lane) {
  const SourceInfo& source = catalog().source(lane.source);
  const std::string& machine = catalog().machine(source.machine).name;
  const std::string cpu = lane.spec.kind == LaneKind::kCpu ? std::to_string(lane.spec.cpu) : "";
  const bool queue = lane.spec.kind == LaneKind::kQueue;
  LaneText& text = lanes_.emplace_back();
  if (format_ == TextFormat::kText) {
    text.head = " " + printable(machine) + "/" + printable(source.name);
    text.place = queue ? " [" + printable(lane.spec.name) + "]" : cpu.empty() ? "" : " [" + cpu + "]";
  } else if (format_ == TextFormat::kJsonLines) {
    text.head = R"(,"machine":)" + json_string(machine) + R"(,"source":)" + json_string(source.name);
    text.place = queue ? R"(,"lane":)" + json_string(lane.spec.name) : cpu.empty() ? "" : R"(,"cpu":)" + cpu;
  } else {
    text.head = "," + csv_cell(machine) + "," + csv_cell(source.name);
    text.place = "," + cpu + "," + (queue ? csv_cell(lane.spec.name) : "");
  }
}

const std::string& TextSink::thread_text(const Event& event) {
  const SourceInfo& source = catalog().source_of(event.lane);
  ThreadText& recent = threads_[static_cast<size_t>(event.tid) % kRecentThreads];
  std::string& text = recent.text;
  if (recent.tid == event.tid && recent.source == source.id) return text;
  recent = {event.tid, source.id};
  if (format_ == TextFormat::kText) {
    if (event.tid == kNoTid) return text;
    text += ' ';
    if (const ThreadName* known = catalog().thread(source.machine, event.tid))
      append_escaped(text, known->name);
    text += '-';
    append_number(text, raw(event.tid));
    return text;
  }
  const auto append_id = [&](std::string_view key, int32_t id) {
    if (format_ == TextFormat::kCsv || id >= 0) text += format_ == TextFormat::kCsv ? "," : key;
    if (id >= 0) append_number(text, id);
  };
  append_id(R"(,"pid":)", raw(catalog().pid_of(event)));
  append_id(R"(,"tid":)", raw(event.tid));
  return text;
}

// As append_value() would, with short cuts for what is common.
inline void TextSink::append_field(ByteBuffer& out, const Event& event, FieldText& field, size_t index) {
  const Schema& schema = catalog().schema(event.schema);
  const bool json = format_ != TextFormat::kText;
  const Word slot = event.payload[index];
  out << field.key;
  if (field.symbolic) {
    field.recent.resize(size_t{1} << kRecentValueBits);
    auto& [value, text] = field.recent[slot * 0x9e3779b97f4a7c15U >> (64 - kRecentValueBits)];
    if (std::exchange(value, slot) != slot) text.clear();
    if (text.empty()) append_value(text, event, schema, index, json);
    out << text;
  } else if (field.type == FieldType::kInt) {
    out << event.integer(index);
  } else if (field.type == FieldType::kUint) {
    out << slot;
  } else if (field.type != FieldType::kString || !print_if_plain(out, event.text(schema, index))) {
    value_.clear();
    append_value(value_, event, schema, index, json);
    out << value_;
  }
}

// As a JSON object. The duration and the flow have keys of their own, beside it.
void TextSink::append_arguments(ByteBuffer& out, const Event& event) {
  SchemaText& text = schemas_[raw(event.schema)];
  char separator = '{';
  for (size_t i = 0; i < text.fields.size(); ++i) {
    if (i == text.flow || text.fields[i].type == FieldType::kDuration) continue;
    append_field(out << std::exchange(separator, ','), event, text.fields[i], i);
  }
  out << (separator == '{' ? "{}" : "}");
}

void TextSink::append_text(const Event& event) {
  SchemaText& text = schemas_[raw(event.schema)];
  const LaneText& lane = lanes_[raw(event.lane)];
  print_seconds(out_, event.time);
  if (event.error != 0ns) out_ << " ±" << event.error.count() << "ns";
  out_ << lane.head << lane.place << thread_text(event) << text.head;
  for (size_t i = 0; FieldText & field : text.fields) {
    append_field(out_, event, field, i++);
    if (field.type == FieldType::kDuration) out_ << "ns";
  }
  if (event.route != Route::kOrdered) out_ << " (" << name_of(event.route) << ')';
}

void TextSink::append_json(const Event& event) {
  const SchemaText& text = schemas_[raw(event.schema)];
  const LaneText& lane = lanes_[raw(event.lane)];
  out_ << R"({"ts":)" << event.time.count() << R"(,"err":)" << event.error.count();
  out_ << lane.head << text.head << lane.place << thread_text(event);
  if (catalog().schema(event.schema).kind == EventKind::kSpan)
    out_ << R"(,"dur":)" << event.duration().count();
  if (text.flow && event.payload[*text.flow] != 0) out_ << R"(,"flow":)" << event.payload[*text.flow];
  if (event.route != Route::kOrdered) out_ << ",\"" << name_of(event.route) << "\":true";
  append_arguments(out_ << R"(,"args":)", event);
  out_ << '}';
}

void TextSink::append_csv(const Event& event) {
  const SchemaText& text = schemas_[raw(event.schema)];
  const LaneText& lane = lanes_[raw(event.lane)];
  out_ << event.time.count() << ',' << event.error.count();
  out_ << lane.head << text.head << lane.place << thread_text(event) << ',';
  if (catalog().schema(event.schema).kind == EventKind::kSpan) out_ << event.duration().count();
  out_ << ',';
  if (text.flow && event.payload[*text.flow] != 0) out_ << event.payload[*text.flow];
  out_ << ',' << (event.route == Route::kOrdered ? "" : name_of(event.route)) << ',';
  cell_.clear();
  append_arguments(cell_, event);
  out_ << csv_cell(cell_.view());
}

void TextSink::consume(std::span<const Event> events) {
  for (const Event& event : events) {
    switch (format_) {
      case TextFormat::kText:
        append_text(event);
        break;
      case TextFormat::kJsonLines:
        append_json(event);
        break;
      case TextFormat::kCsv:
        append_csv(event);
        break;
    }
    out_ << '\n';
    if (out_.size() >= kFullTextBytes) flush();
  }
}

void TextSink::flush() {
  file_.write(out_.view());
  out_.clear();
}

}  // namespace hvtrace
