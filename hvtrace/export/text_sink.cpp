#include "export/text_sink.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "export/json_text.hpp"

namespace hvtrace {
namespace {

constexpr size_t kFullBytes = size_t{256} << 10;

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
    out_ = "ts,err,machine,source,kind,name,cpu,lane,pid,tid,dur,flow,route,args\n";
}

void TextSink::define(const Definition& definition) {
  catalog_.apply(definition);
  if (const auto* schema = std::get_if<SchemaInfo>(&definition)) add_schema(schema->schema);
  if (const auto* lane = std::get_if<LaneInfo>(&definition)) add_lane(*lane);
  if (const auto* renamed = std::get_if<ThreadInfo>(&definition)) {
    for (LaneText& lane : lanes_) {
      if (lane.tid == renamed->thread.tid) lane.tid.reset();
    }
  }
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
    text.keys.push_back(format_ == TextFormat::kText ? " " + printable(field.name) + "="
                                                     : json_string(field.name) + ":");
  }
  text.flow = schema.find(FieldType::kFlow);
}

void TextSink::add_lane(const LaneInfo& lane) {
  const SourceInfo& source = catalog_.source(lane.source);
  const std::string& machine = catalog_.machine(source.machine).name;
  const std::string cpu = lane.spec.kind == LaneKind::kCpu ? std::to_string(lane.spec.cpu) : "";
  const bool queue = lane.spec.kind == LaneKind::kQueue;
  LaneText& text = lanes_.emplace_back(LaneText{.machine = source.machine});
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
  LaneText& lane = lanes_[raw(event.lane)];
  std::string& text = lane.thread;
  if (std::exchange(lane.tid, event.tid) == event.tid) return text;
  text.clear();
  if (format_ == TextFormat::kText) {
    if (event.tid == kNoTid) return text;
    text += ' ';
    if (const ThreadName* known = catalog_.thread(lane.machine, event.tid)) append_escaped(text, known->name);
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

// As a JSON object. The duration and the flow have keys of their own, beside it.
void TextSink::append_arguments(std::string& out, const Event& event) const {
  const Schema& schema = catalog_.schema(event.schema);
  const SchemaText& text = schemas_[raw(event.schema)];
  out += '{';
  for (size_t i = schema.kind == EventKind::kSpan ? 1 : 0; i < schema.fields.size(); ++i) {
    if (i == text.flow) continue;
    if (out.back() != '{') out += ',';
    out += text.keys[i];
    append_value(out, event, schema, i, true);
  }
  out += '}';
}

void TextSink::append_text(const Event& event) {
  const Schema& schema = catalog_.schema(event.schema);
  const SchemaText& text = schemas_[raw(event.schema)];
  append_decimal(out_, event.time, 1s);
  if (event.error != 0ns) {
    out_ += " ±";
    append_number(out_, event.error.count());
    out_ += "ns";
  }
  out_.append(lanes_[raw(event.lane)].head).append(lanes_[raw(event.lane)].place);
  out_.append(thread_text(event)).append(text.head);
  for (size_t i = 0; i < schema.fields.size(); ++i) {
    out_ += text.keys[i];
    append_value(out_, event, schema, i, false);
    if (schema.fields[i].type == FieldType::kDuration) out_ += "ns";
  }
  if (event.route != Route::kOrdered) out_.append(" (").append(name_of(event.route)).append(")");
}

void TextSink::append_json(const Event& event) {
  const SchemaText& text = schemas_[raw(event.schema)];
  out_ += R"({"ts":)";
  append_number(out_, event.time.count());
  out_ += R"(,"err":)";
  append_number(out_, event.error.count());
  out_.append(lanes_[raw(event.lane)].head).append(text.head).append(lanes_[raw(event.lane)].place);
  out_ += thread_text(event);
  if (catalog_.schema(event.schema).kind == EventKind::kSpan) {
    out_ += R"(,"dur":)";
    append_number(out_, event.duration().count());
  }
  if (text.flow && event.payload[*text.flow] != 0) {
    out_ += R"(,"flow":)";
    append_number(out_, event.payload[*text.flow]);
  }
  if (event.route != Route::kOrdered) out_.append(",\"").append(name_of(event.route)).append("\":true");
  out_ += R"(,"args":)";
  append_arguments(out_, event);
  out_ += '}';
}

void TextSink::append_csv(const Event& event) {
  const SchemaText& text = schemas_[raw(event.schema)];
  append_number(out_, event.time.count());
  out_ += ',';
  append_number(out_, event.error.count());
  out_.append(lanes_[raw(event.lane)].head).append(text.head).append(lanes_[raw(event.lane)].place);
  out_.append(thread_text(event)).append(",");
  if (catalog_.schema(event.schema).kind == EventKind::kSpan) append_number(out_, event.duration().count());
  out_ += ',';
  if (text.flow && event.payload[*text.flow] != 0) append_number(out_, event.payload[*text.flow]);
  out_.append(",").append(event.route == Route::kOrdered ? "" : name_of(event.route)).append(",");
  cell_.clear();
  append_arguments(cell_, event);
  out_ += csv_cell(cell_);
}

void TextSink::write(std::span<const Event> events) {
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
    out_ += '\n';
    if (out_.size() >= kFullBytes) flush();
  }
}

void TextSink::flush() {
  file_.write(out_);
  out_.clear();
}

}  // namespace hvtrace
