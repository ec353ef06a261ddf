#include "sources/programs/arena_reader.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/processes.hpp"

namespace hvtrace {
namespace {

// A writer sets its busy flag with no fence, so the flag can be seen after the writer has read the clock.
// A store takes far less than this to leave a core.
constexpr Nanos kFlagDelay = 100us;

}  // namespace

void ArenaReader::find_lanes() {
  const size_t lanes = arena_.header().lanes.load(std::memory_order_acquire);
  if (lanes > arena_.lane_capacity()) throw ProtocolError("it has too many lanes");
  while (!sealed_ && lanes_.size() < lanes)
    lanes_.push_back({.ring = {arena_, lanes_.size()}, .idle_at = last_flush_});
}

void ArenaReader::define(local::LogEntry& entry) {
  log_weight_ += local::weight_of(entry);
  if (log_weight_ > kMaxLogBytes) throw ProtocolError("its definitions take more than 16 MiB");
  if (auto* event = std::get_if<local::SchemaEntry>(&entry)) {
    if (!event->schema.valid()) throw ProtocolError("it defined an impossible event");
    translator_.define(event->id, event->schema);
    report_(wire::SchemaAdded{source_, event->id, std::move(event->schema)});
  } else if (const auto& lane = std::get<local::LaneEntry>(entry); raw(lane.id) < kMaxLanes) {
    queues_[lane.id] = {LaneKind::kQueue, lane.spec.name.substr(0, kMaxNameBytes)};
  }
}

// A little at a time, since a decoded entry can be many times as large as its bytes.
void ArenaReader::read_log() {
  const size_t end = arena_.header().log_bytes.load(std::memory_order_acquire);
  if (end < log_read_ || end > kMaxLogBytes) throw ProtocolError("the length of its log is impossible");
  while (log_read_ < end) {
    std::string entries = arena_.read_log(log_read_, std::min(end - log_read_, local::kMaxEntryBytes));
    entries.resize(local::whole_entries(entries));
    if (entries.empty()) throw ProtocolError("its log holds garbage");
    log_read_ += entries.size();
    for (local::LogEntry& entry : local::decode_log(entries)) define(entry);
  }
}

void ArenaReader::identify_thread(Lane& lane) {
  LaneControl& control = lane.ring.control();
  const Tid claimed = control.tid;
  if (claimed == Tid{0} || claimed == lane.known.claimed) return;
  const std::array<Word, 3> name{control.thread_name[0], control.thread_name[1], 0};
  const bool own = translator_.identify(lane.known, claimed);
  control.identified = claimed;
  if (!own) return;
  ThreadName thread{lane.known.tid, translator_.pid(), reinterpret_cast<const char*>(name.data())};
  if (std::optional<Lineage> lineage = lineage_of(thread.tid); lineage && !lineage->ended) {
    thread.parent = lineage->parent;
    thread.cgroup = std::move(lineage->cgroup);
  }
  report_(wire::ThreadNames{{std::move(thread)}});
}

void ArenaReader::identify_threads() {
  find_lanes();
  for (Lane& lane : lanes_) identify_thread(lane);
}

void ArenaReader::look(size_t index) {
  Lane& lane = lanes_[index];
  if (sealed_) return;
  lane.ring.look();
  if (lane.ring.pending() && !std::exchange(lane.queued, true)) pending_.push_back(index);
}

// Returns the bytes that it took.
size_t ArenaReader::take_chunk(size_t index) {
  Lane& lane = lanes_[index];
  const LocalLaneId id{static_cast<uint32_t>(index)};
  // Before taking frees the lane for another thread.
  identify_thread(lane);
  if (!std::exchange(lane.announced, true)) {
    const auto queue = queues_.find(id);
    report_(wire::LaneAdded{source_, id, queue != queues_.end() ? queue->second : LaneSpec{}});
  }
  Chunk chunk = lane.ring.take();
  const size_t bytes = chunk.words.capacity() * sizeof(Word);
  const Nanos error = translator_.translate(lane.known, chunk);
  report_(wire::Records{source_, id, std::move(chunk), error});
  return bytes;
}

// After looking, so that the log and the clock's map cover all that was seen.
void ArenaReader::take_turn(size_t bytes) {
  read_log();
  translator_.begin_turn();
  for (size_t taken = 0; taken < bytes && !pending_.empty();) {
    const size_t index = pending_.front();
    pending_.pop_front();
    taken += take_chunk(index);
    lanes_[index].queued = lanes_[index].ring.pending();
    if (lanes_[index].queued) pending_.push_back(index);
  }
}

bool ArenaReader::drain_filling() {
  // A thread's name is believed only while it lives.
  identify_threads();
  for (size_t index = 0; index < lanes_.size(); ++index) {
    if (lanes_[index].ring.filling()) look(index);
  }
  const bool any = backlog();
  take_turn(kTurnBytes);
  return any;
}

Nanos ArenaReader::drain_up_to(Nanos now) {
  const Nanos settled = now - kFlagDelay;
  translator_.begin_round();
  identify_threads();
  for (size_t index = 0; index < lanes_.size(); ++index) {
    lanes_[index].was_busy =
        !sealed_ && lanes_[index].ring.control().busy.load(std::memory_order_acquire) != 0;
    look(index);
  }
  take_turn(kTurnBytes);
  Nanos watermark = settled;
  for (Lane& lane : lanes_) {
    if (!lane.was_busy && !lane.queued) lane.idle_at = settled;
    watermark = std::min(watermark, std::max(lane.idle_at, lane.known.last_time));
  }
  last_flush_ = settled;
  report_dropped(0, arena_.header().discarded);
  return watermark;
}

void ArenaReader::seal() {
  identify_threads();
  for (size_t index = 0; index < lanes_.size(); ++index) look(index);
  sealed_ = true;
  take_turn(kTurnBytes);
}

void ArenaReader::finish() {
  take_turn(std::max(kTurnBytes, kRingsInLastTurn * arena_.ring_bytes()));
  uint64_t left = 0;
  uint64_t speculated = 0;
  for (Lane& lane : lanes_) {
    left += lane.ring.skip();
    left += lane.ring.missing();
    speculated += lane.ring.control().speculated.load(std::memory_order_relaxed);
  }
  report_dropped(left, speculated - std::min<uint64_t>(speculated, arena_.header().committed));
}

// `discarded` is the total so far.
void ArenaReader::report_dropped(uint64_t more_lost, uint64_t discarded) {
  const auto growth = [](uint64_t& known, uint64_t total) {
    return total > known ? total - std::exchange(known, total) : 0;
  };
  const wire::Dropped dropped{source_,
                              more_lost + growth(dropped_without_lane_, arena_.header().dropped_without_lane),
                              growth(discarded_, discarded)};
  if (dropped.count > 0 || dropped.discarded > 0) report_(dropped);
}

}  // namespace hvtrace
