// A source's events and lanes, and the arena that they are published in.
#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "record/patterns.hpp"
#include "ring/ring_writer.hpp"
#include "wire/local_messages.hpp"

struct hvt_event {
  std::atomic<bool> enabled;
  hvtrace::RecordLayout layout;
  uint64_t time_mask = 0;  // Fields of type HVT_TYPE_TIME.
  hvt_source* source = nullptr;
  hvtrace::Schema schema;
};

struct hvt_lane {
  // Usable once an event of the source has been seen enabled.
  hvtrace::RingWriter writer;
  hvt_source* source = nullptr;
  hvtrace::Tid tid = hvtrace::kNoTid;
};

namespace hvtrace::sdk {

// Any thread. The mutex is a leaf: nothing else is locked, and no callback runs, under it.
class Registry {
 public:
  explicit Registry(hvt_source* source) : source_(source) {}

  const hvt_event* define(Schema schema);
  hvt_lane* open_queue(const std::string& name);
  // A lane for the calling thread, which gives it back when it ends. Needs an arena.
  hvt_lane* claim_thread_lane();
  void release_thread_lane(hvt_lane* lane);

  // Makes the arena the first time, and later throws away what an earlier recording left in it.
  const Arena* prepare_arena(size_t ring_bytes);
  // Null before the first recording.
  const Arena* arena() const { return arena_ready_.load(std::memory_order_acquire) ? &*arena_ : nullptr; }

  void set_filter(EventFilter filter);
  bool passes(const std::string& category, const std::string& name) const;
  std::vector<std::string> event_names() const;

  // In a forked child, where the lock may be held for ever and the arena is the parent's.
  void disable_without_locking();

 private:
  bool log(const local::LogEntry& entry);
  void publish();
  hvt_lane* add_lane();

  hvt_source* source_;
  mutable std::mutex mutex_;
  EventFilter filter_;
  std::deque<hvt_event> events_;
  std::map<std::string, const hvt_event*> events_by_definition_;
  std::deque<hvt_lane> lanes_;
  std::deque<hvt_lane*> free_thread_lanes_;
  std::string unpublished_log_;
  size_t log_bytes_ = 0;
  size_t published_lanes_ = 0;
  std::optional<Arena> arena_;
  std::atomic<bool> arena_ready_ = false;
};

}  // namespace hvtrace::sdk
