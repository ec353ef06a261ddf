// A .hvt file, read, exported and cut. Mostly the input gives blocks unpacked, to get past their checksums.
#include "file/trace_file.hpp"

#include "engine/engine.hpp"
#include "file/cut.hpp"
#include "file/trace_writer.hpp"
#include "fuzz/checks.hpp"
#include "fuzz/memory_file.hpp"
#include "fuzz/target.hpp"
#include "model/stacks.hpp"

namespace hvtrace::fuzz {
namespace {

using hvt::BlockHeader;
using hvt::BlockType;

enum class Form : uint8_t { kStored, kUnpacked, kCount };
enum class Job : uint8_t { kReplay, kWindow, kCut, kCount };

// Each block is its header and its content. That of an index holds the bits to flip in the true one.
std::string pack(Input input) {
  static hvt::BlockPacker packer;
  std::string file = std::string(hvt::kMagic) + bytes_of(hvt::kVersion);
  std::string index;
  while (!input.empty()) {
    auto header = input.take<BlockHeader>();
    std::string_view content = input.bytes(header.plain_bytes);
    const size_t offset = file.size();
    if (header.type == BlockType::kIndex) {
      for (size_t i = 0; i < std::min(content.size(), index.size()); ++i) index[i] ^= content[i];
      content = index;
    }
    file += packer.pack(header, {&content, 1});
    if (header.type == BlockType::kIndex) {
      BlockHeader end{.type = BlockType::kEnd, .first = static_cast<int64_t>(offset)};
      return file.append(packer.pack(end, {}));
    }
    index += bytes_of(hvt::IndexEntry{offset, header});
  }
  return file;
}

void fuzz_trace_file(std::string_view bytes) {
  Input input(bytes);
  const auto form = static_cast<Form>(input.take<uint8_t>() % raw(Form::kCount));
  const auto job = static_cast<Job>(input.take<uint8_t>() % raw(Job::kCount));
  CheckedStream stream(input.take<uint8_t>());
  const Nanos from = input.take<uint8_t>() * 1us;
  const MemoryFile file(form == Form::kStored ? std::string(input.bytes()) : pack(input));
  TraceFile trace(file.path());
  trace.verify();
  trace.last_time();
  Window window = job == Job::kReplay ? Window{} : trace.window(from, from + 200ms);
  window.with_context = job != Job::kReplay;
  if (job != Job::kCut) return trace.replay(stream, window);
  const MemoryFile part;
  cut(trace, window, OutputFile(part.path()));
  TraceFile(part.path()).replay(stream);
}

void record(const std::string& path) {
  TraceWriter writer{OutputFile(path)};
  MergeEngine engine({}, writer, {kStart});
  const MachineId host = engine.add_machine("host");
  const SourceId source = engine.add_source({{}, host, "kernel", SourceRole::kKernel}, kHostClock, kStart);
  for (uint16_t id = 0; const Schema& schema : sample_schemas())
    engine.add_schema(source, LocalSchemaId{id++}, schema);
  const LaneId lane = engine.add_lane(source, {LaneKind::kCpu});
  const LaneId late_lane = engine.add_lane(source, {LaneKind::kQueue, "queue"});
  const SourceId profile = engine.add_source({{}, host, "profile"}, kHostClock, kStart);
  engine.add_schema(profile, {}, sample_schema());
  Chunk samples;
  for (const char* stack : {"work < main", "main", "work < main"})
    samples.append(as_ticks(kStart), {Tid{7}}, std::array<Value, 2>{Nanos{10ms}, stack});
  engine.submit(engine.add_lane(profile, {LaneKind::kCpu}), std::move(samples), kStart + 1ms);
  engine.end_source(profile, Ending::kStopped, kStart + 1ms);
  engine.name_thread(host, {Tid{7}, Pid{7}, "main"});
  engine.map_vcpu(engine.add_machine("guest"), 0, Tid{7});
  for (const Nanos time : {kStart, kStart + 100ms}) {
    engine.submit(lane, sample_chunk(as_ticks(time)), time + 1ms);
    engine.set_watermark(source, {kHostClock, as_ticks(time + 1ms)});
    engine.advance({time + 2ms});
    writer.flush();
  }
  engine.submit(late_lane, sample_chunk(as_ticks(kStart + 50ms)), kStart + 200ms);
  engine.finish({kStart + 300ms});
}

Seeds seeds_for_trace_file() {
  const MemoryFile file;
  record(file.path());
  hvt::BlockFile blocks(file.path());
  std::string unpacked;
  for (const hvt::IndexEntry& block : blocks.blocks()) {
    std::string content;
    require(blocks.read(block, content), "a new trace can be read");
    unpacked += bytes_of(block.header) + content;
  }
  const std::string flips(blocks.blocks().size() * sizeof(hvt::IndexEntry), 0);
  const std::string index =
      bytes_of(BlockHeader{.type = BlockType::kIndex, .plain_bytes = static_cast<uint32_t>(flips.size())}) +
      flips;
  require(TraceFile(MemoryFile(pack(Input(unpacked + index))).path()).complete(),
          "blocks can be packed again");
  Seeds all{bytes_of(Form::kStored, Job::kReplay, uint16_t{0}) + read_file(file.path()).value()};
  for (uint8_t exporter = 0; exporter < 6; ++exporter)
    all.push_back(bytes_of(Form::kUnpacked, exporter, exporter, exporter) + unpacked +
                  (exporter < 3 ? index : ""));
  return all;
}

}  // namespace

const Target kTraceFile{"hvt", fuzz_trace_file, seeds_for_trace_file};

}  // namespace hvtrace::fuzz
