#include "sdk/registry.hpp"

#include <algorithm>
#include <thread>

#include "record/markers.hpp"

namespace hvtrace::sdk {
namespace {

// With this many lanes of ended threads still undrained, the oldest is used again regardless.
constexpr size_t kMaxIdleLanes = 256;

// Far longer than a writer's flag takes to reach memory.
constexpr Nanos kFlagDelay = 500us;
constexpr int kAttemptsToUnmap = 40;

std::atomic<uint32_t> recordings_so_far = 0;

}  // namespace

template <class Action>
void Registry::with_arena(Action action) {
  ++visitors_;
  if (const Recording* recording = current_) action(recording->arena);
  --visitors_;
}

bool Registry::log(const local::LogEntry& entry) {
  const size_t weight = local::weight_of(entry);
  if (log_weight_ + weight > kMaxLogBytes) return false;
  log_ += local::encode(entry);
  log_weight_ += weight;
  return true;
}

// The log goes first, so that a collector which sees a lane or a record also finds its definition.
void Registry::publish() {
  Recording* recording = current_;
  if (recording == nullptr) return;
  const Arena& arena = recording->arena;
  recording->log_bytes += log_.copy(arena.log() + recording->log_bytes, log_.size(), recording->log_bytes);
  arena.header().log_bytes.store(static_cast<uint32_t>(log_.size()), std::memory_order_release);
  arena.header().lanes.store(static_cast<uint32_t>(std::min(lanes_.size(), arena.lane_capacity())),
                             std::memory_order_release);
}

Epoch Registry::epoch_of(const Schema& schema) const {
  return filter_.passes(schema.category, schema.name, true) ? epoch() : kDisabled;
}

const hvt_event* Registry::define(Schema schema) {
  if (!schema.valid() || is_marker(schema)) return nullptr;
  std::string definition = local::encode(local::LogEntry{local::SchemaEntry{{}, schema}});
  const std::lock_guard lock(mutex_);
  if (const auto known = events_by_definition_.find(definition); known != events_by_definition_.end()) {
    return known->second;
  }
  const LocalSchemaId id{static_cast<uint16_t>(events_.size())};
  if (events_.size() == kMaxSchemasPerSource || !log(local::SchemaEntry{id, schema})) return nullptr;
  publish();

  hvt_event& event = events_.emplace_back();
  const unsigned hidden = schema.kind == EventKind::kSpan ? 1 : 0;
  event.layout = {id, static_cast<uint32_t>(schema.fields.size() - hidden), schema.tail_mask() >> hidden};
  for (size_t i = hidden; i < schema.fields.size(); ++i) {
    if (schema.fields[i].type == FieldType::kTime) event.time_mask |= uint64_t{1} << (i - hidden);
  }
  if (event.layout.tail_mask == 0 && hidden == 0) {
    event.fixed_words = kHeaderWords + event.layout.fields;
    event.fixed_header = RecordHeader{Tid{0}, id, event.fixed_words}.pack();
  }
  event.source = source_;
  event.schema = std::move(schema);
  event.epoch = epoch_of(event.schema);
  events_by_definition_.emplace(std::move(definition), &event);
  return &event;
}

hvt_lane* Registry::add_lane() {
  hvt_lane& lane = lanes_.emplace_back();
  lane.source = source_;
  lane.index = static_cast<uint32_t>(lanes_.size() - 1);
  publish();
  return &lane;
}

hvt_lane* Registry::open_queue(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const LocalLaneId id{static_cast<uint32_t>(lanes_.size())};
  const bool room = lanes_.size() < kMaxLanes;
  return room && log(local::LaneEntry{id, {LaneKind::kQueue, name.substr(0, kMaxNameBytes)}}) ? add_lane()
                                                                                              : nullptr;
}

hvt_lane* Registry::claim_thread_lane() {
  const std::lock_guard lock(mutex_);
  const Recording* recording = current_;
  if (recording == nullptr) return nullptr;
  const Arena& arena = recording->arena;
  const bool full = lanes_.size() >= arena.lane_capacity() || free_thread_lanes_.size() >= kMaxIdleLanes;
  if (!free_thread_lanes_.empty()) {
    // The collector learns a thread's name by the time it drains the lane, so a drained lane is the one to
    // reuse.
    hvt_lane* lane = free_thread_lanes_.front();
    const LaneControl& control = arena.control(lane->index);
    if (full || control.published.load().words == control.consumed.load().words) {
      free_thread_lanes_.pop_front();
      return lane;
    }
  }
  return full ? nullptr : add_lane();
}

void Registry::release_thread_lane(hvt_lane* lane) {
  const std::lock_guard lock(mutex_);
  free_thread_lanes_.push_back(lane);
}

bool Registry::identified(const hvt_lane* lane) {
  bool all = true;
  with_arena([&](const Arena& arena) {
    const size_t end = lane != nullptr ? lane->index + 1 : std::min<size_t>(arena.header().lanes, kMaxLanes);
    for (size_t index = lane != nullptr ? lane->index : 0; index < end; ++index)
      all &= arena.control(index).identified == arena.control(index).tid;
  });
  return all;
}

Fd Registry::open_arena(size_t ring_bytes) {
  const std::lock_guard lock(mutex_);
  std::optional<Arena> arena = Arena::create(ring_bytes);
  if (!arena) return {};
  const Epoch epoch{++recordings_so_far << 1};
  current_ = recordings_.emplace_back(new Recording{std::move(*arena), epoch}).get();
  publish();
  return recordings_.back()->arena.take_fd();
}

// The collector has a mapping of its own, so the memory is free once that has been drained too.
void Registry::close_arena() {
  std::unique_lock lock(mutex_);
  current_ = nullptr;
  epoch_ = kDisabled;
  const auto writing = [](const hvt_lane& lane) { return lane.writing.load(std::memory_order_acquire); };
  for (int attempt = 0; attempt < kAttemptsToUnmap; ++attempt) {
    lock.unlock();
    std::this_thread::sleep_for(kFlagDelay);
    lock.lock();
    if (visitors_ == 0 && std::none_of(lanes_.begin(), lanes_.end(), writing)) return recordings_.clear();
  }
}

void Registry::set_filter(EventFilter filter, bool cycles) {
  const std::lock_guard lock(mutex_);
  filter_ = std::move(filter);
  if (const Recording* recording = current_) epoch_ = Epoch{raw(recording->epoch) | (cycles ? 1U : 0U)};
  for (hvt_event& event : events_) event.epoch = epoch_of(event.schema);
}

bool Registry::passes(const std::string& category, const std::string& name) const {
  const std::lock_guard lock(mutex_);
  return filter_.passes(category, name, true);
}

bool Registry::may_pass(const std::string& category) const {
  const std::string prefix = category + ":";
  const auto may_include = [&](const Pattern& pattern) {
    const std::string plain = pattern.event.substr(0, pattern.event.find_first_of("*?[\\"));
    const bool any_category = pattern.event.find(':') == std::string::npos;
    return !pattern.excludes && (any_category || plain.starts_with(prefix) || prefix.starts_with(plain));
  };
  const std::lock_guard lock(mutex_);
  return !filter_.passes_nothing() && std::ranges::any_of(filter_.patterns(), may_include);
}

std::vector<std::string> Registry::event_names() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  names.reserve(events_.size());
  for (const hvt_event& event : events_) names.push_back(event.schema.full_name());
  return names;
}

bool Registry::bind(hvt_lane& lane, Epoch epoch) {
  if (lane.epoch == epoch) return true;
  const Recording* recording = current_;
  if (recording == nullptr || !same_recording(recording->epoch, epoch)) return false;
  const Arena& arena = recording->arena;
  if (lane.index >= arena.lane_capacity()) {
    ++arena.header().dropped_without_lane;
    return false;
  }
  lane.writer = {arena.control(lane.index),
                 arena.ring(lane.index),
                 {&arena.header().collector_sleeps, wake_collector_, source_}};
  lane.epoch = epoch;
  return true;
}

void Registry::count_lost(uint64_t count, const hvt_lane* lane) {
  with_arena([&](const Arena& arena) {
    const bool has_lane = lane != nullptr && lane->index < arena.lane_capacity();
    (has_lane ? arena.control(lane->index).dropped : arena.header().dropped_without_lane) += count;
  });
}

void Registry::expect(const hvt_lane& lane, int64_t count) {
  with_arena([&](const Arena& arena) {
    if (lane.index < arena.lane_capacity()) arena.control(lane.index).expected += count;
  });
}

void Registry::count_discarded(uint64_t count) {
  with_arena([&](const Arena& arena) { arena.header().discarded += count; });
}

void Registry::count_committed(uint64_t count) {
  with_arena([&](const Arena& arena) { arena.header().committed += count; });
}

void Registry::note_exit() {
  with_arena([](const Arena& arena) { arena.header().exited = 1; });
}

void Registry::abandon(bool keep_mapped) {
  current_ = nullptr;
  epoch_ = kDisabled;
  for (hvt_event& event : events_) event.epoch = kDisabled;
  if (!keep_mapped) recordings_.clear();
}

}  // namespace hvtrace::sdk
