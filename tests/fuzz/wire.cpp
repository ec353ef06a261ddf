// Bytes from a guest, a host or a program: as frames, as messages, and as a guest's reports to the merger.
#include "base/error.hpp"
#include "fuzz/checks.hpp"
#include "fuzz/target.hpp"
#include "machines/machine_feed.hpp"
#include "model/stacks.hpp"
#include "sources/kernel/kernel_config.hpp"
#include "wire/frame.hpp"
#include "wire/local_messages.hpp"
#include "wire/requests.hpp"

namespace hvtrace::fuzz {
namespace {

enum class Part : uint8_t { kFrames, kRequests, kReports, kToSource, kFromSource, kLog, kCount };

void find_frame_after(std::string_view garbage, size_t piece) {
  const std::string stream = std::string(garbage) + wire::encode_frame({wire::LinkId{1}, 2, "the last"});
  wire::FrameDecoder decoder;
  Nanos now{};
  bool found = false;
  for (Input input(stream); !found; now += input.empty() ? wire::FrameDecoder::kPatience : 0ns) {
    require(now <= std::ssize(stream) * wire::FrameDecoder::kPatience, "no garbage hides a later frame");
    decoder.feed(input.bytes(piece));
    while (const auto frame = decoder.next(now)) found = frame->payload == "the last";
  }
}

template <class Message>
std::vector<Message> decode_twice(std::vector<Message> (*decode)(std::string_view), std::string_view bytes) {
  std::vector<Message> messages = decode(bytes);
  for (const Message& message : messages) {
    const std::string again = encode(message);
    const std::vector<Message> copies = decode(again);
    require(copies.size() == 1 && encode(copies[0]) == again, "a message reads back as it was written");
  }
  return messages;
}

void check_requests(const std::vector<wire::Request>& requests) {
  for (const wire::Request& request : requests) {
    const auto* start = std::get_if<wire::Start>(&request);
    if (start == nullptr) continue;
    const wire::Start own = wire::request_for("guest", *start);
    require(wire::request_for("guest", own) == own, "a machine's part of a request is all its own");
    KernelConfig(*start).choose_from({"irq:softirq_entry", "sched:sched_switch"});
  }
}

// As the host treats a guest, whose clock is what its answers to flushes say.
void merge(std::vector<wire::Report> reports, unsigned options) {
  CheckedStream stream(options);
  Nanos now = kStart;
  MergeEngine engine({}, stream, {now});
  engine.add_machine("host");
  const MachineId guest = engine.add_machine("guest");
  const ClockId clock = engine.add_clock({ClockOwner::kSource}, kHostClock);
  Allowances allowances(size_t{64} << 20);
  MachineFeed feed(engine, allowances, guest, clock, now);
  try {
    for (wire::Report& report : reports) {
      feed.handle(report, now += 1ms);
      const auto* flushed = std::get_if<wire::Flushed>(&report);
      if (flushed == nullptr) continue;
      const ClockSample sample{now - 100us, as_ticks(flushed->clock), now};
      engine.add_samples(clock, {&sample, 1});
      engine.advance({now += static_cast<int>(flushed->round % 64) * 100ms});
    }
    feed.end(Ending::kStopped, now);
  } catch (const ProtocolError&) {
    feed.end(Ending::kExpelled, now);
  }
  engine.finish({now + 1s});
  stream.check_ledgers();
}

void fuzz_wire(std::string_view bytes) {
  Input input(bytes);
  const auto part = static_cast<Part>(input.take<uint8_t>() % raw(Part::kCount));
  const auto options = input.take<uint8_t>();
  bytes = input.bytes();
  if (part == Part::kFrames) find_frame_after(bytes, options + 1U);
  if (part == Part::kRequests) check_requests(decode_twice(wire::decode_requests, bytes));
  if (part == Part::kReports) merge(decode_twice(wire::decode_reports, bytes), options);
  if (part == Part::kToSource) decode_twice(local::decode_to_source, bytes);
  if (part == Part::kFromSource) decode_twice(local::decode_from_source, bytes);
  if (part == Part::kLog) decode_twice(local::decode_log, bytes);
}

template <class Message>
std::string seed(Part part, const std::vector<Message>& messages, uint8_t options = 0) {
  std::string bytes = bytes_of(part, options);
  for (const Message& message : messages) bytes += encode(message);
  return bytes;
}

std::vector<wire::Report> recording(const ClockSpec& clock) {
  const LocalSourceId id{1};
  std::vector<wire::Report> reports{wire::Greeting{}, wire::Flushed{0, 0ns, kStart},
                                    wire::SourceAdded{id, "app", SourceRole::kProcess, Pid{7}, clock},
                                    wire::LaneAdded{id}, wire::ThreadNames{{{Tid{7}, Pid{7}, "main"}}}};
  for (uint16_t number = 0; const Schema& schema : sample_schemas())
    reports.emplace_back(wire::SchemaAdded{id, LocalSchemaId{number++}, schema});
  for (const Nanos time : {kStart + 12ms, kStart + 118ms}) {
    reports.insert(reports.end(), {wire::Records{id, {}, sample_chunk(as_ticks(time))},
                                   wire::ClockSamples{id, {{time, as_ticks(time + 10us), time + 20us}}},
                                   wire::SourceWatermark{id, as_ticks(time + 1ms)}, wire::Dropped{id, 1, 1},
                                   wire::Flushed{1, time + 1ms, time + 4ms}});
  }
  reports.emplace_back(wire::SourceEnded{id, Ending::kDied});
  return reports;
}

std::vector<wire::Report> profiling() {
  const LocalSourceId id{1};
  const Ticks ticks = as_ticks(kStart + 3ms);
  return {wire::Flushed{0, 0ns, kStart},
          wire::SourceAdded{id, "profile"},
          wire::SchemaAdded{id, {}, sample_schema()},
          wire::LaneAdded{id},
          wire::ThreadNames{{{Tid{7}, Pid{7}, "main", Pid{1}, "/group"}}},
          wire::Samples{id, {}, 10ms, 0, {"work < main", "main"}, {{ticks, Tid{7}, 1}}, 1},
          wire::Samples{id, {}, 10ms, 2, {"other"}, {{ticks, Tid{7}, 0}, {ticks, Tid{7}, 2}}},
          wire::Flushed{1, kStart + 5ms, kStart + 7ms}};
}

Seeds seeds_for_wire() {
  const wire::Start start{.patterns = {"g*/sched:*", "!irq", "|programs", "default"},
                          .devices = {{"dsp", "guest/a:b", "ticks"}},
                          .processes = {{"guest", Pid{1}}},
                          .cpus = {1},
                          .probes = {"guest/n=uretprobe:/bin/sh:main r=$retval:s32", "kprobe:f+0x10"},
                          .stacks = {"sched"},
                          .where = "args.n > 1"};
  const std::string frame = wire::encode_frame({wire::LinkId{3}, 1, std::string(100, 'x')});
  Seeds all{
      bytes_of(Part::kFrames, uint8_t{6}) + frame + frame.substr(0, 40),
      seed<wire::Request>(Part::kRequests, {wire::Hello{}, start, wire::Ping{}, wire::Stop{}}),
      seed<local::ToSource>(Part::kToSource, {local::Configure{true, {"*"}}, local::Flush{}}),
      seed<local::FromSource>(Part::kFromSource,
                              {local::Register{}, local::Samples{{{}}}, local::Description{"a", {"b"}}}),
      seed<local::LogEntry>(Part::kLog, {local::SchemaEntry{{}, sample_schemas()[0]}, local::LaneEntry{}})};
  all.push_back(seed(Part::kReports, profiling()));
  for (uint8_t exporter = 0; exporter < 6; ++exporter)
    all.push_back(seed(Part::kReports,
                       recording({exporter % 2 == 0 ? ClockOwner::kSource : ClockOwner::kMachine}),
                       exporter));
  return all;
}

}  // namespace

const Target kWire{"wire", fuzz_wire, seeds_for_wire};

}  // namespace hvtrace::fuzz
