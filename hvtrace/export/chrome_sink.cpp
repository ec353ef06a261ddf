#include "export/chrome_sink.hpp"

#include <cmath>

#include "export/json_text.hpp"
#include "export/thread_sink.hpp"

namespace hvtrace {
namespace {

// Readers parse times as doubles, which hold microseconds to the nanosecond up to about here: 13 days.
constexpr Nanos kLargestExactTime{int64_t{1} << 50};

class ChromeSink final : public ThreadSink {
 public:
  explicit ChromeSink(OutputFile file) : ThreadSink(std::move(file)) {}

  void finish() override {
    if (!started_) start();
    out += "\n]}\n";
    flush();
  }

 private:
  void start() {
    started_ = true;
    out += R"({"displayTimeUnit":"ns","otherData":{"writer":"hvtrace"},)";
    if (const Nanos first = catalog().trace().start; first > kLargestExactTime || first < 0ns) {
      base_ = std::chrono::floor<std::chrono::seconds>(first);
      out.append(R"("baseTimeNanoseconds":)").append(std::to_string(base_.count())).append(",");
    }
    out += "\"traceEvents\":[\n";
  }

  void open(char phase, Place place) {
    started_ ? void(out += ",\n") : start();
    out.append(R"({"ph":")").append(1, phase).append(R"(","pid":)");
    append_number(out, place.pid);
    out += R"(,"tid":)";
    append_number(out, place.tid);
  }

  void add_name(Place place, std::string_view what, const std::string& name) {
    open('M', place);
    out.append(R"(,"name":")")
        .append(what)
        .append(R"(","args":{"name":)")
        .append(json_string(name))
        .append("}}");
  }
  void name_process(uint64_t pid, const std::string& name) override {
    add_name({pid, pid}, "process_name", name);
  }
  void name_thread(Place place, const std::string& name) override { add_name(place, "thread_name", name); }

  void add_key(std::string_view key) {
    if (out.back() != '{') out += ',';
    append_quoted(out, key);
    out += ':';
  }

  // Each argument of a counter becomes a graph, so it keeps only its plain numbers.
  void add_counter_values(const Item& item) {
    for (size_t i = 0; i < item.schema.fields.size(); ++i) {
      const FieldType type = item.schema.fields[i].type;
      if (type > FieldType::kBool || (type == FieldType::kFloat && !std::isfinite(item.event.real(i))))
        continue;
      add_key(item.schema.fields[i].name);
      type == FieldType::kFloat ? append_number(out, item.event.real(i))
      : type == FieldType::kInt ? append_number(out, item.event.integer(i))
                                : append_number(out, item.event.payload[i]);
    }
  }

  void add_arguments(const Item& item) {
    for (size_t i = item.kind == EventKind::kSpan ? 1 : 0; i < item.schema.fields.size(); ++i) {
      if (item.schema.fields[i].type == FieldType::kFlow && (item.flow != Flow::kNone || item.flow_id == 0))
        continue;
      add_key(item.schema.fields[i].name);
      append_value(out, item.event, item.schema, i, true);
    }
    if (item.event.error != 0ns) {
      add_key(item.kind == EventKind::kEnd ? "end_error_ns" : "error_ns");
      append_number(out, item.event.error.count());
    }
  }

  void add(const Item& item) override {
    open("iBEXC"[raw(item.kind)], item.place);
    out += R"(,"ts":)";
    append_decimal(out, item.event.time - base_, 1us);
    if (item.kind == EventKind::kSpan) {
      out += R"(,"dur":)";
      append_decimal(out, item.event.duration(), 1us);
    }
    out += item.kind == EventKind::kInstant ? R"(,"s":"t","cat":)" : R"(,"cat":)";
    append_quoted(out, item.schema.category);
    out += R"(,"name":)";
    append_quoted(out, item.schema.name);
    if (item.flow != Flow::kNone) {
      out += R"(,"bind_id":"0x)";
      append_number(out, item.flow_id, 16);
      out += item.flow == Flow::kStarts ? R"(","flow_out":true)" : R"(","flow_in":true,"flow_out":true)";
    }
    // Among a counter's arguments, its bound would become a graph.
    if (item.kind == EventKind::kCounter && item.event.error != 0ns) {
      out += R"(,"error_ns":)";
      append_number(out, item.event.error.count());
    }
    out += R"(,"args":{)";
    item.kind == EventKind::kCounter ? add_counter_values(item) : add_arguments(item);
    out += "}}";
  }

  bool started_ = false;
  Nanos base_{};
};

}  // namespace

std::unique_ptr<Sink> make_chrome_sink(OutputFile file) {
  return std::make_unique<ChromeSink>(std::move(file));
}

}  // namespace hvtrace
