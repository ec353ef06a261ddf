// A source's events and lanes, and the arena that they are published in.
//
// Each recording has an arena of its own, with rings of the size that it asked for. An enabled event carries
// the recording's epoch, and so does a lane whose writer points into that arena; so one comparison tells a
// writer that the event is on and that its ring is current. A writer raises its lane's `writing` flag before
// it compares. Once all events are off and no flag is up, the arena can be unmapped.
#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "record/patterns.hpp"
#include "ring/ring_writer.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace::sdk {

// Unique in the process and its forks. The lowest bit says whether threads read the cycle counter.
enum class Epoch : uint32_t {};
inline constexpr Epoch kDisabled{0};
inline constexpr Epoch kUnbound{1};

constexpr bool in_cycles(Epoch epoch) { return (raw(epoch) & 1) != 0; }
constexpr bool same_recording(Epoch a, Epoch b) { return raw(a) >> 1 == raw(b) >> 1; }

}  // namespace hvtrace::sdk

struct hvt_event {
  std::atomic<hvtrace::sdk::Epoch> epoch;
  // The length and the header of all its records, if they have no strings. Otherwise more than any ring
  // holds.
  uint32_t fixed_words = UINT32_MAX;
  hvtrace::Word fixed_header = 0;
  hvtrace::RecordLayout layout;
  uint64_t time_mask = 0;  // Fields of type HVT_TYPE_TIME.
  hvt_source* source = nullptr;
  hvtrace::Schema schema;
};

// All but `writing`, `source` and `index` belong to its writer. No two lanes share a cache line.
struct alignas(64) hvt_lane {
  std::atomic<bool> writing;
  hvtrace::sdk::Epoch epoch = hvtrace::sdk::kUnbound;
  hvtrace::Tid tid = hvtrace::kNoTid;
  uint32_t index = 0;
  hvtrace::RingWriter writer;
  hvt_source* source = nullptr;
};

namespace hvtrace::sdk {

// Raises one of a lane's flags for a scope. No fence: whoever reads it allows for its way to memory.
template <class Flag>
class Raised {
 public:
  explicit Raised(std::atomic<Flag>& flag) : flag_(flag) {
    flag.store(1, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  Raised(const Raised&) = delete;
  ~Raised() { flag_.store(0, std::memory_order_release); }

 private:
  std::atomic<Flag>& flag_;
};

// Any thread. The mutex is a leaf: nothing else is locked, and no callback runs, under it.
class Registry {
 public:
  Registry(hvt_source* source, void (*wake_collector)(hvt_source*))
      : source_(source), wake_collector_(wake_collector) {}

  const hvt_event* define(Schema schema);
  hvt_lane* open_queue(const std::string& name);
  // A lane for a thread, which gives it back when it ends. Needs an arena.
  hvt_lane* claim_thread_lane();
  void release_thread_lane(hvt_lane* lane);

  // Service thread only, in turn. Opening returns the arena's descriptor, or none. Closing needs all events
  // to be off, and waits for writes under way.
  Fd open_arena(size_t ring_bytes);
  void close_arena();

  void set_filter(EventFilter filter, bool cycles);
  bool passes(const std::string& category, const std::string& name) const;
  // False only if no name in the category can.
  bool may_pass(const std::string& category) const;
  std::vector<std::string> event_names() const;

  // From here on they take no lock, and are safe in a signal handler.

  // kDisabled between recordings.
  Epoch epoch() const { return epoch_.load(std::memory_order_acquire); }
  // With `lane.writing` raised: points its writer at the recording of `epoch`. If that is over, or has no
  // such lane, it returns false; in the second case the record is counted as lost.
  bool bind(hvt_lane& lane, Epoch epoch);
  void count_lost(uint64_t count = 1, const hvt_lane* lane = nullptr);
  void expect(const hvt_lane& lane, int64_t count);
  void count_discarded(uint64_t count);
  void count_committed(uint64_t count);
  void note_exit();
  // Whether the collector has looked up the thread of this lane, or with null of every lane.
  bool identified(const hvt_lane* lane);

  void lock_for_fork() { mutex_.lock(); }
  void unlock_after_fork() { mutex_.unlock(); }
  // Between those two, in the child.
  void abandon(bool keep_mapped);

 private:
  struct Recording {
    Arena arena;
    Epoch epoch;
    size_t log_bytes = 0;
  };

  template <class Action>
  void with_arena(Action action);
  bool log(const local::LogEntry& entry);
  void publish();
  hvt_lane* add_lane();
  Epoch epoch_of(const Schema& schema) const;

  hvt_source* source_;
  void (*wake_collector_)(hvt_source*);
  mutable std::mutex mutex_;
  EventFilter filter_;
  std::deque<hvt_event> events_;
  std::map<std::string, const hvt_event*> events_by_definition_;
  std::deque<hvt_lane> lanes_;
  std::deque<hvt_lane*> free_thread_lanes_;
  std::string log_;
  size_t log_weight_ = 0;
  // The current one is last. Those before it had a writer under way when they ended.
  std::vector<std::unique_ptr<Recording>> recordings_;
  std::atomic<Recording*> current_ = nullptr;
  std::atomic<Epoch> epoch_ = kDisabled;
  std::atomic<uint32_t> visitors_ = 0;  // In the arena with no lane.
};

}  // namespace hvtrace::sdk
