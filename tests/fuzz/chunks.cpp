// Chunks of records into the merge engine, on the host's clock and on a device's.
#include <array>

#include "engine/engine.hpp"
#include "fuzz/checks.hpp"
#include "fuzz/target.hpp"

namespace hvtrace::fuzz {
namespace {

// The chunk's words follow it.
struct Step {
  uint8_t lane;
  uint8_t ends_round;
  uint16_t words;
  uint32_t error;
  uint64_t count;
  uint64_t lost;
};

void fuzz_chunks(std::string_view bytes) {
  Input input(bytes);
  const auto options = input.take<uint8_t>();
  CheckedStream stream(options >> 2U);
  Nanos now = kStart;
  MergeEngine engine({.absolute_clock = (options & 1) != 0, .drop_late = (options & 2) != 0}, stream, {now});
  const MachineId host = engine.add_machine("host");
  const ClockSpec spec{ClockOwner::kSource};
  const ClockId device = engine.add_clock(spec, kHostClock);
  const std::array sources{
      engine.add_source({{}, host, "kernel", SourceRole::kKernel}, kHostClock, now),
      engine.add_source({{}, host, "device", SourceRole::kDevice, Pid{5}, spec}, device, now)};
  std::vector<LaneId> lanes;
  for (const SourceId source : sources) {
    for (uint16_t id = 0; const Schema& schema : sample_schemas())
      engine.add_schema(source, LocalSchemaId{id++}, schema);
    for (const LaneKind kind : {LaneKind::kCpu, LaneKind::kThread, LaneKind::kQueue})
      lanes.push_back(engine.add_lane(source, {kind}));
  }
  engine.map_vcpu(engine.add_machine("guest"), 0, Tid{7});

  while (!input.empty()) {
    const auto step = input.take<Step>();
    Chunk chunk{{}, step.count, step.lost};
    while (chunk.words.size() < step.words && !input.empty()) chunk.words.push_back(input.take<Word>());
    now += 1ms;
    engine.submit(lanes[step.lane % lanes.size()], std::move(chunk), now, Nanos{step.error});
    if (step.ends_round == 0) continue;
    const ClockSample sample{now - 10us, as_ticks(now), now + 10us};
    if (step.ends_round < 128) engine.add_samples(device, {&sample, 1});
    for (const SourceId source : sources) engine.set_watermark(source, {kHostClock, as_ticks(now)});
    engine.advance({now += step.ends_round * 10ms});
  }
  engine.finish({now + 1s});
  stream.check_ledgers();
}

Seeds seeds_for_chunks() {
  Seeds all;
  for (uint8_t exporter = 0; exporter < 6; ++exporter) {
    std::string& seed = all.emplace_back(1, static_cast<char>(exporter << 2));
    for (const uint8_t lane : {exporter, uint8_t{3}}) {
      const Chunk chunk = sample_chunk(as_ticks(kStart));
      seed += bytes_of(Step{lane, lane, static_cast<uint16_t>(chunk.words.size()), 0, chunk.count, exporter});
      for (const Word word : chunk.words) seed += bytes_of(word);
    }
  }
  return all;
}

}  // namespace

const Target kChunks{"chunks", fuzz_chunks, seeds_for_chunks};

}  // namespace hvtrace::fuzz
