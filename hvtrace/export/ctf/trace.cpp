#include "export/ctf/trace.hpp"

#include <algorithm>
#include <cctype>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"

namespace hvtrace::ctf {
namespace {

constexpr size_t kFullPacketBytes = size_t{256} << 10;
// A machine may have hundreds of CPUs.
constexpr size_t kFullCpuPacketBytes = size_t{32} << 10;
constexpr size_t kMaxStreams = 256;
constexpr uint32_t kPacketMagic = 0xc1fc1fc1;

// No name here may be a keyword of the language. Babeltrace accepts some, and Trace Compass does not.
constexpr std::string_view kTypes = R"(/* CTF 1.8 */
typealias integer { size = 32; align = 8; signed = false; } := u32;
typealias integer { size = 32; align = 8; signed = true; } := i32;
typealias integer { size = 64; align = 8; signed = false; } := u64;
typealias integer { size = 64; align = 8; signed = true; } := i64;
typealias integer { size = 64; align = 8; signed = false; base = 16; } := address;
typealias floating_point { exp_dig = 11; mant_dig = 53; align = 8; } := f64;
trace { major = 1; minor = 8; byte_order = le; packet.header := struct { u32 magic; }; };
)";

// Symbols may combine or be missing, which an enumeration cannot say, so such a field is text.
bool is_text(const Field& field, const Layout& layout) {
  return has_tail(field.type) || (!field.symbols.empty() && !layout.is_kernel);
}

// Readers drop the leading underscore, which keeps a name apart from all keywords but three.
std::string declare_fields(const Schema& schema, const Layout& layout) {
  std::string text = layout.first_fields;
  std::set<std::string> taken{"Bool", "Complex", "Imaginary"};
  if (layout.is_kernel) taken.insert({"perf_tid", "perf_pid"});
  for (const Field& field : schema.fields) {
    std::string name = field.name.empty() ? "value" : field.name;
    std::replace_if(
        name.begin(), name.end(), [](uint8_t byte) { return std::isalnum(byte) == 0; }, '_');
    while (!taken.insert(name).second) name += '_';
    const bool is_signed = field.type == FieldType::kInt || field.type >= FieldType::kTime;
    text += is_text(field, layout)              ? " string"
            : field.type == FieldType::kFloat   ? " f64"
            : field.type == FieldType::kAddress ? " address"
            : is_signed                         ? " i64"
                                                : " u64";
    text.append(" _").append(name).append(";");
  }
  return text;
}

}  // namespace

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

// The clock counts from here, so that it is never negative.
Nanos Trace::origin() const {
  return std::chrono::floor<std::chrono::seconds>(std::min(catalog_.trace().start, 0ns));
}

// The clock's offset makes readers show the wall clock, where that is known.
std::string Trace::declare_head() const {
  const TraceInfo& trace = catalog_.trace();
  const bool dated = trace.wall_clock_at_start != 0ns;
  const Nanos offset = origin() + (dated ? trace.wall_clock_at_start - trace.start : 0ns);
  const auto seconds = std::chrono::floor<std::chrono::seconds>(offset);
  return std::string(kTypes) + "env { " + layout_.environment + " };\n" +
         "clock { name = merged; freq = 1000000000; offset_s = " + std::to_string(seconds.count()) +
         "; offset = " + std::to_string((offset - seconds).count()) +
         (dated ? "; absolute = true; };\n" : "; };\n") +
         "typealias integer { size = 64; align = 8; signed = false; map = clock.merged.value; } := time;\n"
         "stream {\n"
         "  packet.context := struct { time timestamp_begin; time timestamp_end; u64 content_size; u64 "
         "packet_size;" +
         (layout_.is_kernel ? " u64 events_discarded; u32 cpu_id;" : "") +
         " };\n"
         "  event.header := struct { u32 id; time timestamp; };\n" +
         (layout_.event_context.empty()
              ? ""
              : "  event.context := struct {\n    " + layout_.event_context + "\n  };\n") +
         "};\n";
}

Trace::Stream& Trace::stream_for(const Event& event) {
  const Nanos time = std::max(event.time - origin(), 0ns);
  const uint32_t cpu = layout_.is_kernel ? catalog_.lane(event.lane).spec.cpu : 0;
  std::list<Stream>& streams = streams_[cpu];
  auto stream =
      std::find_if(streams.begin(), streams.end(), [&](const Stream& one) { return one.last <= time; });
  if (stream == streams.end()) {
    if (streams.size() == kMaxStreams)
      throw Error("too many records came late for CTF; record to a .hvt file, and export that");
    stream = streams.insert(stream, Stream{stream_count_++, cpu});
  }
  if (stream->events.empty()) stream->first = time;
  stream->last = time;
  return *stream;
}

void Trace::end_packet(Stream& stream) {
  std::string tail;
  if (layout_.is_kernel) {
    put(tail, stream.lost);
    put(tail, stream.cpu);
  }
  const uint64_t bits = 8 * (sizeof kPacketMagic + 4 * sizeof(uint64_t) + tail.size() + stream.events.size());
  std::string head;
  put(head, kPacketMagic);
  for (const uint64_t number : {raw(as_ticks(stream.first)), raw(as_ticks(stream.last)), bits, bits})
    put(head, number);
  folder_.write_part(stream.number, head + tail, layout_.subfolder);
  folder_.write_part(stream.number, stream.events, layout_.subfolder);
  stream.events.clear();
  stream.first = stream.last;
}

void Trace::put_fields(std::string& out, const Event& event) const {
  const Schema& schema = catalog_.schema(event.schema);
  for (size_t i = 0; i < schema.fields.size(); ++i) {
    const Field& field = schema.fields[i];
    if (has_tail(field.type)) {
      put_text(out, field.type == FieldType::kBytes ? to_hex(event.text(schema, i)) : event.text(schema, i));
    } else if (is_text(field, layout_)) {
      put_text(out, field.symbol_for(event.payload[i]).value_or(std::to_string(event.integer(i))));
    } else {
      put(out, event.payload[i]);
    }
  }
}

void Trace::add(const Event& event, std::string_view head) {
  if (raw(event.schema) >= declared_.size()) declared_.resize(catalog_.schemas().size());
  if (!declared_[raw(event.schema)]) {
    declared_[raw(event.schema)] = true;
    const Schema& schema = catalog_.schema(event.schema);
    metadata_ += "event { name = " + literal(schema.full_name()) +
                 "; id = " + std::to_string(raw(event.schema)) + "; fields := struct {" +
                 declare_fields(schema, layout_) + " }; };\n";
  }
  Stream& stream = stream_for(event);
  put(stream.events, event.schema);
  put(stream.events, stream.last.count());
  put_fields(stream.events.append(head), event);
  if (stream.events.size() >= (layout_.is_kernel ? kFullCpuPacketBytes : kFullPacketBytes))
    end_packet(stream);
}

// Readers find a loss between two packets whose counts differ.
void Trace::add_lost(const Event& marker, uint64_t count) {
  Stream& stream = stream_for(marker);
  end_packet(stream);
  stream.lost += count;
  end_packet(stream);
}

void Trace::flush() {
  for (auto& [cpu, streams] : streams_) {
    for (Stream& stream : streams) {
      if (!stream.events.empty()) end_packet(stream);
    }
  }
  if (!std::exchange(has_head_, true)) metadata_.insert(0, declare_head());
  folder_.write_main(std::exchange(metadata_, {}), layout_.subfolder);
}

}  // namespace hvtrace::ctf
