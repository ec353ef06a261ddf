#include "export/ctf_sink.hpp"

#include <algorithm>
#include <cctype>
#include <list>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "record/catalog.hpp"

namespace hvtrace {
namespace {

constexpr size_t kFullPacketBytes = size_t{256} << 10;
constexpr size_t kMaxStreams = 256;

// Everything is byte-aligned, so a packet is its structures' bytes, one after another.
constexpr std::string_view kPreamble = R"(/* CTF 1.8 */
typealias integer { size = 32; align = 8; signed = false; } := u32;
typealias integer { size = 32; align = 8; signed = true; } := i32;
typealias integer { size = 64; align = 8; signed = false; } := u64;
typealias integer { size = 64; align = 8; signed = true; } := i64;
typealias integer { size = 64; align = 8; signed = false; base = 16; } := address;
typealias floating_point { exp_dig = 11; mant_dig = 53; align = 8; } := f64;
trace { major = 1; minor = 8; byte_order = le; packet.header := struct { u32 magic; }; };
env { tracer_name = "hvtrace"; };
)";
constexpr std::string_view kStream = R"(
typealias integer { size = 64; align = 8; signed = false; map = clock.trace.value; } := time;
stream {
  packet.context := struct { time timestamp_begin; time timestamp_end; u64 content_size; u64 packet_size; };
  event.header := struct { u32 id; time timestamp; };
  event.context := struct {
    string machine; string source; string kind; string lane; i32 cpu_id; i32 pid; i32 tid; i64 err;
  };
};
)";
constexpr uint32_t kPacketMagic = 0xc1fc1fc1;
constexpr size_t kPacketHeadBytes = 4 + 4 * 8;

template <class Number>
void put(std::string& out, Number number) {
  out.append(reinterpret_cast<const char*>(&number), sizeof number);
}

// A NUL would end the string early.
void put_text(std::string& out, std::string_view bytes) {
  std::string text = valid_utf8(bytes);
  std::replace(text.begin(), text.end(), '\0', ' ');
  out.append(text).append(1, '\0');
}

std::string literal(std::string_view bytes) {
  std::string text = "\"";
  for (const char byte : printable(bytes))
    text.append(byte == '"' || byte == '\\' ? 1 : 0, '\\').append(1, byte);
  return text + '"';
}

// Symbols may combine or be missing, which an enumeration cannot say, so such a field is text.
bool is_text(const Field& field) { return has_tail(field.type) || !field.symbols.empty(); }

// Readers drop the leading underscore, which keeps a name apart from the language's keywords.
std::string declare_fields(const Schema& schema) {
  std::string text;
  std::set<std::string> taken;
  for (const Field& field : schema.fields) {
    std::string name = field.name.empty() ? "value" : field.name;
    std::replace_if(
        name.begin(), name.end(), [](uint8_t byte) { return std::isalnum(byte) == 0; }, '_');
    while (!taken.insert(name).second) name += '_';
    const bool is_signed = field.type == FieldType::kInt || field.type >= FieldType::kTime;
    text += is_text(field)                      ? " string"
            : field.type == FieldType::kFloat   ? " f64"
            : field.type == FieldType::kAddress ? " address"
            : is_signed                         ? " i64"
                                                : " u64";
    text.append(" _").append(name).append(";");
  }
  return text;
}

// Time never goes back in a stream. The ordered records fill the first, and the side path as many more as
// that takes.
class CtfSink final : public Consumer {
 public:
  explicit CtfSink(OutputFolder& folder) : folder_(folder) {}

  void consume(std::span<const Event> events) override {
    for (const Event& event : events) add(event);
  }
  void consume_side(std::span<const Event> events) override {
    std::vector<Event> sorted(events.begin(), events.end());
    sort_by_time(sorted);
    consume(sorted);
  }

  void flush() override {
    for (Stream& stream : streams_) end_packet(stream);
    write_metadata();
  }
  void finish() override { flush(); }

 private:
  struct Stream {
    size_t number;
    std::string events{};
    Nanos first{};
    Nanos last{};
  };

  // The clock counts from here, so that it is never negative.
  Nanos origin() const {
    return std::chrono::floor<std::chrono::seconds>(std::min(catalog().trace().start, 0ns));
  }

  // The clock's offset makes readers show the wall clock, where that is known.
  std::string declare_clock() const {
    const TraceInfo& trace = catalog().trace();
    const bool dated = trace.wall_clock_at_start != 0ns;
    const Nanos offset = origin() + (dated ? trace.wall_clock_at_start - trace.start : 0ns);
    const auto seconds = std::chrono::floor<std::chrono::seconds>(offset);
    return "clock { name = trace; freq = 1000000000; offset_s = " + std::to_string(seconds.count()) +
           "; offset = " + std::to_string((offset - seconds).count()) +
           (dated ? "; absolute = true; };" : "; };");
  }

  // It only grows, so the folder can be read after every flush.
  void write_metadata() {
    std::string text;
    if (!std::exchange(has_preamble_, true)) text.append(kPreamble).append(declare_clock()).append(kStream);
    for (; declared_ < catalog().schemas().size(); ++declared_) {
      const Schema& schema = catalog().schemas()[declared_];
      text += "event { name = " + literal(schema.full_name()) + "; id = " + std::to_string(declared_) +
              "; fields := struct {" + declare_fields(schema) + " }; };\n";
    }
    folder_.write_main(text);
  }

  Stream& stream_for(Nanos time) {
    for (Stream& stream : streams_) {
      if (stream.last <= time) return stream;
    }
    if (streams_.size() == kMaxStreams) {
      throw Error("too many records came late for CTF; record to a .hvt file, and export that");
    }
    return streams_.emplace_back(Stream{streams_.size()});
  }

  void end_packet(Stream& stream) {
    if (stream.events.empty()) return;
    const uint64_t bits = 8 * (kPacketHeadBytes + stream.events.size());
    std::string head;
    put(head, kPacketMagic);
    for (const uint64_t number : {raw(as_ticks(stream.first)), raw(as_ticks(stream.last)), bits, bits})
      put(head, number);
    folder_.write_part(stream.number, head);
    folder_.write_part(stream.number, stream.events);
    stream.events.clear();
  }

  // The machine and the source, then the lane and the CPU.
  const std::pair<std::string, std::string>& context_of(LaneId id) {
    while (contexts_.size() <= raw(id)) {
      const LaneInfo& lane = catalog().lanes()[contexts_.size()];
      auto& [who, where] = contexts_.emplace_back();
      put_text(who, catalog().machine(catalog().source(lane.source).machine).name);
      put_text(who, catalog().source(lane.source).name);
      put_text(where, lane.spec.kind == LaneKind::kQueue ? lane.spec.name : "");
      put(where, lane.spec.kind == LaneKind::kCpu ? static_cast<int32_t>(lane.spec.cpu) : -1);
    }
    return contexts_[raw(id)];
  }

  void add(const Event& event) {
    const Schema& schema = catalog().schema(event.schema);
    const Nanos time = std::max(event.time - origin(), 0ns);
    Stream& stream = stream_for(time);
    std::string& out = stream.events;
    if (out.empty()) stream.first = time;
    stream.last = time;
    put(out, event.schema);
    put(out, time.count());
    const auto& [who, where] = context_of(event.lane);
    out.append(who).append(name_of(schema.kind)).append(1, '\0').append(where);
    put(out, catalog().pid_of(event));
    put(out, event.tid);
    put(out, event.error.count());
    for (size_t i = 0; i < schema.fields.size(); ++i) {
      const Field& field = schema.fields[i];
      if (has_tail(field.type)) {
        put_text(out,
                 field.type == FieldType::kBytes ? to_hex(event.text(schema, i)) : event.text(schema, i));
      } else if (is_text(field)) {
        put_text(out, field.symbol_for(event.payload[i]).value_or(std::to_string(event.integer(i))));
      } else {
        put(out, event.payload[i]);
      }
    }
    if (out.size() >= kFullPacketBytes) end_packet(stream);
  }

  OutputFolder& folder_;
  bool has_preamble_ = false;
  size_t declared_ = 0;
  std::vector<std::pair<std::string, std::string>> contexts_;  // By lane.
  std::list<Stream> streams_;
};

}  // namespace

std::unique_ptr<Sink> make_ctf_sink(OutputFolder& folder) { return std::make_unique<CtfSink>(folder); }

}  // namespace hvtrace
