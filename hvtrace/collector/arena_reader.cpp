#include "collector/arena_reader.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "wire/frame.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace {
namespace {

// A writer sets its busy flag with no fence, so the flag can be seen after the writer has read the clock.
// A store takes far less than this to leave a core.
constexpr Nanos kFlagDelay = 100us;

}  // namespace

void ArenaReader::find_lanes() {
  const size_t lanes = arena_.header().lanes.load(std::memory_order_acquire);
  if (lanes > arena_.lane_capacity()) throw ProtocolError("too many lanes");
  while (lanes_.size() < lanes) {
    lanes_.push_back(
        {.ring = {arena_.control(lanes_.size()), arena_.ring(lanes_.size())}, .idle_at = last_flush_});
  }
}

void ArenaReader::read_log() {
  const size_t end = arena_.header().log_bytes.load(std::memory_order_acquire);
  if (end == log_read_) return;
  if (end < log_read_ || end > kMaxLogBytes) throw ProtocolError("bad log length");
  const std::string entries(arena_.log() + log_read_, end - log_read_);
  log_read_ = end;
  for (local::LogEntry& entry : local::decode_log(entries)) {
    if (auto* schema = std::get_if<local::SchemaEntry>(&entry)) {
      wire::Report added = wire::SchemaAdded{source_, schema->id, schema->schema};
      if (!schema->schema.valid() || wire::encode(added).size() > wire::kMaxFrameBytes)
        throw ProtocolError("bad schema");
      report_(std::move(added));
    } else if (const auto& lane = std::get<local::LaneEntry>(entry); raw(lane.id) < kMaxLanes) {
      queues_[lane.id] = {LaneKind::kQueue, lane.spec.name.substr(0, kMaxNameBytes)};
    }
  }
}

void ArenaReader::name_thread(Lane& lane) {
  const LaneControl& control = lane.ring.control();
  const Tid tid = control.tid;
  if (tid == Tid{0} || std::exchange(lane.tid, tid) == tid) return;
  const std::array<Word, 3> name{control.thread_name[0], control.thread_name[1], 0};
  report_(wire::ThreadNames{{{tid, pid_, reinterpret_cast<const char*>(name.data())}}});
}

void ArenaReader::drain_lane(size_t index) {
  Lane& lane = lanes_[index];
  const LocalLaneId id{static_cast<uint32_t>(index)};
  // Before the drain frees the lane for another thread, and after it for a thread that has just begun.
  name_thread(lane);
  chunks_.clear();
  if (!lane.ring.drain(chunks_)) throw ProtocolError("bad ring position");
  if (chunks_.empty()) return;
  name_thread(lane);
  read_log();
  if (!std::exchange(lane.announced, true)) {
    const auto queue = queues_.find(id);
    report_(wire::LaneAdded{source_, id, queue != queues_.end() ? queue->second : LaneSpec{}});
  }
  for (Chunk& chunk : chunks_) report_(wire::Records{source_, id, std::move(chunk)});
}

void ArenaReader::drain() { drain_up_to(last_flush_ + kFlagDelay); }

bool ArenaReader::drain_filling() {
  find_lanes();
  bool any = false;
  for (size_t index = 0; index < lanes_.size(); ++index) {
    if (!lanes_[index].ring.filling()) continue;
    drain_lane(index);
    any = true;
  }
  return any;
}

Nanos ArenaReader::drain_up_to(Nanos now) {
  const Nanos settled = now - kFlagDelay;
  Nanos watermark = settled;
  find_lanes();
  for (size_t index = 0; index < lanes_.size(); ++index) {
    Lane& lane = lanes_[index];
    if (lane.ring.control().busy.load(std::memory_order_acquire) == 0) lane.idle_at = settled;
    drain_lane(index);
    watermark = std::min(watermark, std::max(lane.idle_at, as_nanos(lane.ring.last_ticks())));
  }
  last_flush_ = settled;
  read_log();
  const uint64_t dropped = arena_.header().dropped_without_lane;
  if (dropped != dropped_without_lane_) {
    report_(wire::Dropped{source_, dropped - std::exchange(dropped_without_lane_, dropped)});
  }
  return watermark;
}

}  // namespace hvtrace
