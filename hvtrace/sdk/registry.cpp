#include "sdk/registry.hpp"

#include <sys/prctl.h>

#include <algorithm>

#include "record/markers.hpp"

namespace hvtrace::sdk {
namespace {

// With this many lanes of ended threads still undrained, the oldest is used again regardless.
constexpr size_t kMaxIdleLanes = 256;

bool drained(const hvt_lane* lane) {
  const LaneControl& control = lane->writer.control();
  return control.published.load().words == control.consumed.load().words;
}

}  // namespace

bool Registry::log(const local::LogEntry& entry) {
  const std::string bytes = local::encode(entry);
  if (log_bytes_ + unpublished_log_.size() + bytes.size() > kMaxLogBytes) return false;
  unpublished_log_ += bytes;
  return true;
}

// The log goes first, so that a collector which sees a lane or a record also finds its definition.
void Registry::publish() {
  if (!arena_) return;
  unpublished_log_.copy(arena_->log() + log_bytes_, unpublished_log_.size());
  log_bytes_ += std::exchange(unpublished_log_, {}).size();
  arena_->header().log_bytes.store(static_cast<uint32_t>(log_bytes_), std::memory_order_release);
  for (; published_lanes_ < lanes_.size(); ++published_lanes_) {
    lanes_[published_lanes_].writer = {arena_->control(published_lanes_), arena_->ring(published_lanes_)};
  }
  arena_->header().lanes.store(static_cast<uint32_t>(published_lanes_), std::memory_order_release);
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
  event.source = source_;
  event.schema = std::move(schema);
  event.enabled = filter_.passes(event.schema.category, event.schema.name, true);
  events_by_definition_.emplace(std::move(definition), &event);
  return &event;
}

hvt_lane* Registry::add_lane() {
  hvt_lane& lane = lanes_.emplace_back();
  lane.source = source_;
  publish();
  return &lane;
}

hvt_lane* Registry::open_queue(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const LocalLaneId id{static_cast<uint32_t>(lanes_.size())};
  const bool room = lanes_.size() < (arena_ ? arena_->lane_capacity() : kMaxLanes);
  return room && log(local::LaneEntry{id, {LaneKind::kQueue, name.substr(0, kMaxNameBytes)}}) ? add_lane()
                                                                                              : nullptr;
}

hvt_lane* Registry::claim_thread_lane() {
  const std::lock_guard lock(mutex_);
  if (!arena_) return nullptr;
  // The collector learns a thread's name when it drains the lane, so a drained lane is the one to reuse.
  const bool full = lanes_.size() == arena_->lane_capacity() || free_thread_lanes_.size() >= kMaxIdleLanes;
  hvt_lane* lane = nullptr;
  if (!free_thread_lanes_.empty() && (full || drained(free_thread_lanes_.front()))) {
    lane = free_thread_lanes_.front();
    free_thread_lanes_.pop_front();
  } else if (!full) {
    lane = add_lane();
  } else {
    return nullptr;
  }
  std::array<Word, 2> name{};
  ::prctl(PR_GET_NAME, name.data());
  LaneControl& control = lane->writer.control();
  control.thread_name[0] = name[0];
  control.thread_name[1] = name[1];
  control.tid = lane->tid = Tid{::gettid()};
  return lane;
}

void Registry::release_thread_lane(hvt_lane* lane) {
  const std::lock_guard lock(mutex_);
  free_thread_lanes_.push_back(lane);
}

const Arena* Registry::prepare_arena(size_t ring_bytes) {
  const std::lock_guard lock(mutex_);
  if (!arena_) {
    std::optional<Arena> arena = Arena::create(ring_bytes);
    if (!arena || arena->lane_capacity() < lanes_.size()) return nullptr;
    arena_ = std::move(arena);
    publish();
    arena_ready_.store(true, std::memory_order_release);
  }
  for (size_t lane = 0; lane < published_lanes_; ++lane) {
    LaneControl& control = arena_->control(lane);
    control.consumed = control.published.load();
    control.dropped_reported = control.dropped.load();
  }
  arena_->header().dropped_without_lane = 0;
  return &*arena_;
}

void Registry::set_filter(EventFilter filter) {
  const std::lock_guard lock(mutex_);
  filter_ = std::move(filter);
  for (hvt_event& event : events_)
    event.enabled = filter_.passes(event.schema.category, event.schema.name, true);
}

bool Registry::passes(const std::string& category, const std::string& name) const {
  const std::lock_guard lock(mutex_);
  return filter_.passes(category, name, true);
}

std::vector<std::string> Registry::event_names() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  names.reserve(events_.size());
  for (const hvt_event& event : events_) names.push_back(event.schema.full_name());
  return names;
}

void Registry::disable_without_locking() {
  arena_ready_ = false;
  for (hvt_event& event : events_) event.enabled = false;
}

}  // namespace hvtrace::sdk
