// A session's stream, as a keeper reads it from the service, or root from another user's keeper.
#include "service/stream.hpp"

#include <fcntl.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "engine/engine.hpp"
#include "fuzz/checks.hpp"
#include "fuzz/target.hpp"

namespace hvtrace::fuzz {
namespace {

using service::StreamRing;

// Unlike StreamRing::create(), it takes pages only as they are touched.
Fd sparse_ring() {
  Fd memory{::memfd_create("ring", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  require(::ftruncate(memory.get(), StreamRing::kHeaderBytes + StreamRing::kWords * sizeof(Word)) == 0 &&
              ::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK) == 0,
          "a ring can be made");
  return memory;
}

// The input is an exporter, the size of each read, the start of the ring, and then the stream.
void fuzz_stream(std::string_view bytes) {
  Input input(bytes);
  CheckedStream checked(input.take<uint8_t>());
  const size_t piece = 1 + size_t{input.take<uint8_t>()} * 13;
  const std::string_view in_ring = input.bytes(input.take<uint16_t>());
  std::optional<StreamRing> ring = in_ring.empty() ? std::nullopt : StreamRing::attach(sparse_ring());
  if (ring) in_ring.copy(reinterpret_cast<char*>(ring->at(0, StreamRing::kWords).data()), in_ring.size());

  std::pair<Fd, Fd> ends = service::make_stream();
  service::StreamReader reader(std::move(ends.second), checked, std::move(ring));
  reader.on_listing = [](const std::string&, const wire::Listing&) {};
  while (!input.empty()) {
    require(write_all(ends.first.get(), input.bytes(piece)) && reader.read(), "an open stream can be read");
  }
  checked.finish();
}

std::string stream_seed(uint8_t exporter, bool has_ring) {
  const Fd memory = sparse_ring();
  EventLoop loop;
  std::pair<Fd, Fd> ends = service::make_stream();
  service::StreamWriter writer(loop, std::move(ends.first),
                               has_ring ? StreamRing::attach(memory) : std::nullopt);
  writer.begin_run();
  writer.list("host", {"app", {"a:instant"}});
  MergeEngine engine({}, writer, {kStart});
  const MachineId host = engine.add_machine("host");
  const SourceId source = engine.add_source({{}, host, "kernel", SourceRole::kKernel}, kHostClock, kStart);
  for (uint16_t id = 0; const Schema& schema : sample_schemas())
    engine.add_schema(source, LocalSchemaId{id++}, schema);
  engine.name_thread(host, {Tid{7}, Pid{7}, "main"});
  engine.submit(engine.add_lane(source, {LaneKind::kCpu}), sample_chunk(as_ticks(kStart + 2ms)),
                kStart + 3ms);
  engine.set_watermark(source, {kHostClock, as_ticks(kStart + 4ms)});
  engine.advance({kStart + 4ms});
  engine.submit(engine.add_lane(source, {LaneKind::kQueue, "late"}), sample_chunk(as_ticks(kStart + 1ms)),
                kStart + 5ms);
  engine.finish({kStart + 1s});

  std::string in_ring(has_ring ? 1024 : 0, 0);
  std::string stream(8192, 0);
  const ssize_t got = ::read(ends.second.get(), stream.data(), stream.size());
  require(got > 0 && ::pread(memory.get(), in_ring.data(), in_ring.size(), StreamRing::kHeaderBytes) >= 0,
          "a seed can be read");
  stream.resize(static_cast<size_t>(got));
  return bytes_of(exporter, uint8_t{40}, static_cast<uint16_t>(in_ring.size())) + in_ring + stream;
}

Seeds seeds_for_stream() {
  Seeds seeds;
  for (uint8_t exporter = 0; exporter < 6; ++exporter)
    seeds.push_back(stream_seed(exporter, exporter % 3 == 2));
  return seeds;
}

}  // namespace

const Target kStream{"stream", fuzz_stream, seeds_for_stream};

}  // namespace hvtrace::fuzz
