// The source that stands for the process itself: call sites, and a lane for each thread.
#include "sdk/process.hpp"

#include <cxxabi.h>

#include <hvtrace/trace.hpp>
#include <set>

#include "base/machine_clock.hpp"
#include "sdk/source.hpp"

namespace hvtrace::sdk {
namespace {

// Lock order: start_mutex, sites_mutex, hvt_source::list_mutex, then the leaves.
struct Process {
  std::mutex start_mutex;
  std::atomic<hvt_source*> source = nullptr;
  std::mutex sites_mutex;
  std::set<hvt_site*> sites;
  pthread_key_t lane_key{};
};

// Never destroyed: events may come from static destructors.
Process& process() {
  static auto* const state = new Process;
  return *state;
}

struct ThreadState {
  hvt_lane* lane;
  bool inside;  // On a slow path, which a signal handler or a traced allocator must not enter again.
};
[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadState this_thread{};

// Runs a slow path that may lock and allocate, unless this thread is on one already. Keeps errno.
template <class Action>
auto exclusively(Action action) noexcept -> decltype(action()) {
  if (this_thread.inside) return {};
  const int saved_errno = errno;
  this_thread.inside = true;
  decltype(action()) result{};
  try {
    result = action();
  } catch (const std::exception&) {
    // Out of memory, threads or descriptors: the program goes on untraced.
  }
  this_thread.inside = false;
  errno = saved_errno;
  return result;
}

void update(hvt_site& site, const hvt_source& source) {
  __atomic_store_n(&site.state, source.registry.passes(site.category, site.name) ? 1 : 0, __ATOMIC_RELEASE);
}

hvt_source* start_source() {
  Process& state = process();
  if (hvt_source* source = state.source.load(std::memory_order_acquire)) return source;
  watch_for_fork();
  const std::lock_guard starting(state.start_mutex);
  if (state.source != nullptr) return state.source;
  hvt_source_desc desc{};
  desc.name = program_invocation_short_name;
  auto source = std::make_unique<hvt_source>(desc, ClockSpec{}, SourceRole::kProcess);
  source->on_filter = [&state, self = source.get()] {
    const std::lock_guard lock(state.sites_mutex);
    for (hvt_site* site : state.sites) update(*site, *self);
  };
  source->more_event_names = [&state] {
    const std::lock_guard lock(state.sites_mutex);
    std::vector<std::string> names;
    for (const hvt_site* site : state.sites) names.push_back(std::string(site->category) + ":" + site->name);
    return names;
  };
  source->start();
  return state.source = source.release();
}

void forget_site(void* site) {
  const std::lock_guard lock(process().sites_mutex);
  process().sites.erase(static_cast<hvt_site*>(site));
}

void release_lane(void* claimed) {
  auto* lane = static_cast<hvt_lane*>(claimed);
  this_thread.lane = nullptr;
  exclusively([&] {
    if (!lane->source->abandoned()) lane->source->registry.release_thread_lane(lane);
    return true;
  });
}

void count_without_lane(const hvt_source& source) {
  if (const Arena* arena = source.registry.arena()) ++arena->header().dropped_without_lane;
}

[[gnu::noinline]] hvt_lane* claim_lane(hvt_source& source) {
  const bool is_process = &source == process().source;
  hvt_lane* lane = is_process ? exclusively([&] {
    this_thread.lane = source.registry.claim_thread_lane();
    ::pthread_setspecific(process().lane_key, this_thread.lane);
    return this_thread.lane;
  })
                              : nullptr;
  if (lane == nullptr) count_without_lane(source);
  return lane;
}

void lock_for_fork() {
  process().start_mutex.lock();
  process().sites_mutex.lock();
  hvt_source::list_mutex().lock();
}

void unlock_after_fork() {
  hvt_source::list_mutex().unlock();
  process().sites_mutex.unlock();
  process().start_mutex.unlock();
}

// The child registers anew at its first event.
void reset_in_child() {
  hvt_source::abandon_all();
  process().source = nullptr;
  this_thread.lane = nullptr;
  for (hvt_site* site : process().sites) *site = {2, nullptr, nullptr, site->category, site->name};
  unlock_after_fork();
}

[[gnu::destructor]] void note_exit() {
  const hvt_source* source = process().source;
  if (const Arena* arena = source != nullptr ? source->registry.arena() : nullptr) arena->header().exited = 1;
}

}  // namespace

void watch_for_fork() {
  static std::once_flag once;
  std::call_once(once, [] {
    ::pthread_key_create(&process().lane_key, release_lane);
    ::pthread_atfork(lock_for_fork, unlock_after_fork, reset_in_child);
  });
}

}  // namespace hvtrace::sdk

using namespace hvtrace;
using namespace hvtrace::sdk;

hvt_source* hvt_process() { return exclusively(start_source); }

int hvt_site_resolve(hvt_site* site, void* module) {
  return exclusively([&] {
    const hvt_source* source = start_source();
    std::unique_lock lock(process().sites_mutex);
    const bool is_new = process().sites.insert(site).second;
    update(*site, *source);
    const int enabled = __atomic_load_n(&site->state, __ATOMIC_RELAXED);
    lock.unlock();
    if (is_new) abi::__cxa_atexit(forget_site, site, module);
    return enabled;
  });
}

const hvt_event* hvt_site_define(hvt_site* site, hvt_kind kind, const hvt_field* fields, size_t count) {
  const hvt_event* defined = exclusively([&]() -> const hvt_event* {
    hvt_source* source = start_source();
    hvt_event_desc desc{sizeof desc, site->category, site->name, HVT_KIND_END, nullptr, 0};
    if (kind == HVT_KIND_BEGIN)
      __atomic_store_n(&site->end_event, hvt_event_define(source, &desc), __ATOMIC_RELEASE);
    desc = {sizeof desc, site->category, site->name, kind, fields, count};
    const hvt_event* event = hvt_event_define(source, &desc);
    __atomic_store_n(&site->event, event, __ATOMIC_RELEASE);
    return event;
  });
  if (const hvt_source* source = process().source; defined == nullptr && source != nullptr)
    count_without_lane(*source);
  return defined;
}

int hvt_thread_write(const hvt_event* event, const hvt_value* values) {
  if (event == nullptr || !event->enabled.load(std::memory_order_acquire)) return 0;
  hvt_lane* lane = this_thread.lane;
  if (lane == nullptr || lane->source != event->source) [[unlikely]] {
    lane = claim_lane(*event->source);
    if (lane == nullptr) return 0;
  }
  std::atomic<uint32_t>& busy = lane->writer.control().busy;
  if (busy.load(std::memory_order_relaxed) != 0) [[unlikely]] {
    // A signal handler has interrupted this thread's own write.
    lane->writer.drop();
    return 0;
  }
  // No fence: the collector allows for the time that this store can take to be seen.
  busy.store(1, std::memory_order_relaxed);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  const bool stored =
      lane->writer.write(as_ticks(continuous_now()), {.tid = lane->tid}, event->layout, values);
  busy.store(0, std::memory_order_release);
  return stored ? 1 : 0;
}

void hvt_thread_end(const hvt_event* event, const hvt_value* values, int begun) {
  if (begun != 0) {
    hvt_thread_write(event, values);
  } else if (hvt_event_enabled(event) != 0 && this_thread.lane != nullptr) {
    this_thread.lane->writer.drop();
  } else if (hvt_event_enabled(event) != 0) {
    count_without_lane(*event->source);
  }
}
