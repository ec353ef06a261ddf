#include "sdk/threads.hpp"

#include <sys/prctl.h>

#include <thread>

#include "base/machine_clock.hpp"
#include "clock/cycles.hpp"
#include "sdk/process.hpp"
#include "sdk/signals.hpp"
#include "sdk/speculation.hpp"

// The record as it will be written, but for its duration and its thread.
struct hvt_span {
  const hvt_event* event;
  hvtrace::sdk::Epoch epoch;
  std::vector<hvtrace::Word> record;
};

namespace hvtrace::sdk {
namespace {

using Verdict = hvt_speculation::Verdict;

constexpr Nanos kIdentityPatience = 250ms;

struct ThreadState {
  hvt_lane* lane;
  hvt_speculation* speculation;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadState this_thread{};
constinit pthread_key_t lane_key{};

[[gnu::always_inline]] inline Ticks marked_cycles() { return Ticks{raw(cycles_now()) | kCyclesMark}; }

[[gnu::always_inline]] inline Ticks now_in(Epoch epoch) {
  if (in_cycles(epoch)) [[likely]]
    return marked_cycles();
  return as_ticks(continuous_now());
}

hvt_lane* release(hvt_lane* lane, hvt_source& source) {
  source.registry.release_thread_lane(lane);
  return lane;
}

// If a later destructor of the thread writes, it gets a lane again and this runs again.
void on_thread_end(void* /*claimed*/) {
  hvt_lane* lane = std::exchange(this_thread.lane, nullptr);
  if (lane == nullptr) return;
  await_identity(*lane->source, lane);
  const SignalsBlocked blocked;
  try {
    release(lane, *lane->source);
  } catch (const std::bad_alloc&) {
    // The lane stays unused.
  }
}

hvt_lane* own_lane() {
  if (this_thread.lane != nullptr) return this_thread.lane;
  hvt_lane* lane = safely([](hvt_source& source) { return source.registry.claim_thread_lane(); });
  if (lane == nullptr) return nullptr;
  const SignalsBlocked blocked;
  // A signal handler got in first.
  if (this_thread.lane != nullptr) {
    safely([lane](hvt_source& source) { return release(lane, source); });
    return this_thread.lane;
  }
  lane->epoch = kUnbound;
  lane->tid = Tid{::gettid()};
  ::pthread_setspecific(lane_key, lane);
  return this_thread.lane = lane;
}

// With `lane.writing` raised. See Registry::bind.
bool bind_thread(hvt_lane& lane, Epoch epoch) {
  if (lane.epoch == epoch) return true;
  if (!lane.source->registry.bind(lane, epoch)) return false;
  const int errno_before = errno;
  std::array<Word, 2> name{};
  ::prctl(PR_GET_NAME, name.data());
  LaneControl& control = lane.writer.control();
  control.thread_name[0] = name[0];
  control.thread_name[1] = name[1];
  control.tid = lane.tid;
  lane.source->announce_thread();
  lane.writer.bell().ring();
  errno = errno_before;
  return true;
}

// Runs `write` with this thread's lane, ready for the event's recording. If there is a recording but the lane
// cannot be had, the record is counted as lost.
template <class Write>
bool with_lane(const hvt_event* event, Write write) {
  if (hvt_event_enabled(event) == 0) return false;
  Registry& registry = event->source->registry;
  hvt_lane* lane = event->source == process_source() ? own_lane() : nullptr;
  // The flag is up if a signal handler has interrupted this thread's own write.
  if (lane == nullptr || lane->writing.load(std::memory_order_relaxed)) {
    registry.count_lost(1, lane);
    return false;
  }
  const Raised writing(lane->writing);
  return bind_thread(*lane, event->epoch.load(std::memory_order_acquire)) && write(*lane);
}

// The speculation that takes this thread's next record, if any. The record is counted in the arena at once,
// so that the ledger has it even if the process dies undecided.
hvt_speculation* speculate(hvt_lane& lane) {
  hvt_speculation* speculation = this_thread.speculation;
  if (speculation == nullptr || speculation->verdict == Verdict::kCommitted) return nullptr;
  speculation->follow(lane.epoch);
  std::atomic<uint64_t>& count = lane.writer.control().speculated;
  count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  return speculation;
}

[[gnu::noinline]] int write_slowly(const hvt_event* event, const hvt_value* values) {
  const auto write = [&](hvt_lane& lane) {
    if (hvt_speculation* speculation = speculate(lane)) {
      return speculation->add(
          {now_in(lane.epoch), {.tid = lane.tid, .deferred = true}, event->layout, values});
    }
    const Raised busy(lane.writer.control().busy);
    return lane.writer.write(now_in(lane.epoch), {.tid = lane.tid}, event->layout, values);
  };
  return event != nullptr && event->schema.kind != EventKind::kSpan && with_lane(event, write) ? 1 : 0;
}

// For a record with strings, or on any clock, that fits the room that `lane` knows to be free in one piece.
// The lane is this thread's, and neither a speculation nor another write is under way.
[[gnu::noinline, gnu::flatten]] int write_in_one_piece(const hvt_event* event, const hvt_value* values,
                                                       hvt_lane& lane) {
  {
    const Raised writing(lane.writing);
    const Epoch epoch = event->epoch.load(std::memory_order_acquire);
    if (epoch == lane.epoch && event->schema.kind != EventKind::kSpan) [[likely]] {
      RingWriter& writer = lane.writer;
      const Raised busy(writer.control().busy);
      const RecordDraft draft(now_in(epoch), {.tid = lane.tid}, event->layout, values);
      if (writer.has_straight_room(draft.words())) [[likely]] {
        RingWriter::prefetch_after(writer.next());
        draft.put(writer.next());
        writer.publish(draft.words(), 1);
        return 1;
      }
    }
  }
  return write_slowly(event, values);
}

void commit(hvt_speculation& speculation, hvt_source& source) {
  Registry& registry = source.registry;
  hvt_lane* lane = own_lane();
  if (lane == nullptr || lane->writing.load(std::memory_order_relaxed)) {
    registry.count_lost(speculation.offered(), lane);
  } else {
    const Raised writing(lane->writing);
    const Epoch epoch = registry.epoch();
    speculation.follow(epoch);
    if (speculation.offered() == 0 || !bind_thread(*lane, epoch)) return;
    lane->writer.append(speculation.words(), speculation.kept());
    lane->writer.drop(speculation.offered() - speculation.kept());
  }
  registry.count_committed(speculation.offered());
}

// Hands what it holds to the trace or to the ledger, by its verdict.
void settle(hvt_speculation& speculation) {
  hvt_source* source = process_source();
  speculation.follow(source != nullptr ? source->registry.epoch() : kDisabled);
  if (source == nullptr || speculation.offered() == 0) return;
  if (speculation.verdict == Verdict::kCommitted) {
    commit(speculation, *source);
  } else {
    source->registry.count_discarded(speculation.offered());
  }
  speculation.clear();
}

void decide(hvt_speculation* speculation, Verdict verdict) {
  if (speculation == nullptr || speculation->verdict != Verdict::kOpen) return;
  speculation->verdict = verdict;
  // So that a signal handler cannot add to it meanwhile.
  hvt_speculation* const entered = hvt_speculation_enter(nullptr);
  settle(*speculation);
  hvt_speculation_enter(entered);
}

}  // namespace

void watch_for_thread_ends() { ::pthread_key_create(&lane_key, on_thread_end); }

bool forget_lane_in_child() {
  const hvt_lane* lane = std::exchange(this_thread.lane, nullptr);
  return lane != nullptr && lane->writing;
}

void await_identity(hvt_source& source, const hvt_lane* lane) {
  // Nobody waits for a collector that failed the last one who did.
  static constinit std::atomic<bool> worth_waiting = true;
  if (!source.in_other_pid_space()) return;
  const Nanos deadline = absolute_now() + (worth_waiting ? kIdentityPatience : 0ns);
  while (!source.registry.identified(lane) && absolute_now() < deadline) std::this_thread::sleep_for(50us);
  worth_waiting = source.registry.identified(lane);
}

}  // namespace hvtrace::sdk

using namespace hvtrace;
using namespace hvtrace::sdk;

// The common case: no strings, the cycle counter, and room known in one piece. It calls nothing, so it has no
// registers to save.
int hvt_thread_write(const hvt_event* event, const hvt_value* values) {
  hvt_lane* const lane = this_thread.lane;
  if (event == nullptr || lane == nullptr || this_thread.speculation != nullptr ||
      lane->writing.load(std::memory_order_relaxed)) [[unlikely]] {
    return write_slowly(event, values);
  }
  {
    const Raised writing(lane->writing);
    const Epoch epoch = event->epoch.load(std::memory_order_acquire);
    const uint32_t words = event->fixed_words;
    RingWriter& writer = lane->writer;
    if (epoch == lane->epoch && in_cycles(epoch) && writer.has_straight_room(words)) [[likely]] {
      const Raised busy(writer.control().busy);
      const Ticks now = marked_cycles();
      Word* const record = writer.next();
      RingWriter::prefetch_after(record);
      record[0] = raw(now);
      record[1] = event->fixed_header | static_cast<uint32_t>(lane->tid);
      for (size_t i = kHeaderWords; i < words; ++i) record[i] = values[i - kHeaderWords].word;
      writer.publish(words, 1);
      return 1;
    }
  }
  return write_in_one_piece(event, values, *lane);
}

void hvt_thread_end(const hvt_event* event, const hvt_value* values, int begun) {
  if (begun != 0) {
    hvt_thread_write(event, values);
    return;
  }
  with_lane(event, [](hvt_lane& lane) {
    hvt_speculation* speculation = speculate(lane);
    speculation != nullptr ? speculation->add_dropped() : lane.writer.drop();
    return false;
  });
}

hvt_span* hvt_span_begin(const hvt_event* event, const hvt_value* values) {
  if (hvt_event_enabled(event) == 0 || event->schema.kind != EventKind::kSpan) return nullptr;
  try {
    const Word duration = 0;
    const RecordDraft draft({}, {}, event->layout, values, &duration);
    auto span = std::make_unique<hvt_span>(hvt_span{event, event->epoch, std::vector<Word>(draft.words())});
    draft.put(span->record.data());
    span->record[0] = raw(as_ticks(continuous_now()));
    return span.release();
  } catch (const std::bad_alloc&) {
    event->source->registry.count_lost();
    return nullptr;
  }
}

void hvt_span_end(hvt_span* ended) {
  const std::unique_ptr<hvt_span> span(ended);
  if (!span) return;
  std::vector<Word>& record = span->record;
  record[kHeaderWords] = raw(as_ticks(continuous_now())) - record[0];
  with_lane(span->event, [&](hvt_lane& lane) {
    if (!same_recording(lane.epoch, span->epoch)) return false;
    record[1] = RecordHeader{lane.tid, span->event->layout.schema, record.size(), true}.pack();
    hvt_speculation* speculation = speculate(lane);
    return speculation != nullptr ? speculation->add(record) : lane.writer.append(record, 1);
  });
}

hvt_speculation* hvt_speculation_open(size_t bytes) {
  const hvt_source* source = start_process_source();
  try {
    return source != nullptr && source->recording() ? new hvt_speculation(bytes) : nullptr;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

hvt_speculation* hvt_speculation_enter(hvt_speculation* speculation) {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  hvt_speculation* const before = std::exchange(this_thread.speculation, speculation);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return before;
}

void hvt_speculation_commit(hvt_speculation* speculation) { decide(speculation, Verdict::kCommitted); }

void hvt_speculation_discard(hvt_speculation* speculation) { decide(speculation, Verdict::kDiscarded); }

void hvt_speculation_close(hvt_speculation* closed) {
  const std::unique_ptr<hvt_speculation> speculation(closed);
  if (speculation) settle(*speculation);
}
