#include "sdk/process.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>

#include "base/machine_clock.hpp"
#include "sdk/signals.hpp"
#include "sdk/sites.hpp"
#include "sdk/threads.hpp"

namespace hvtrace::sdk {
namespace {

// The service thread may need a lock that the interrupted thread holds. Only then does this run out.
constexpr Nanos kErrandPatience = 500ms;

// Carries one errand at a time to the service thread. Its sender neither locks nor allocates.
class Mailbox {
 public:
  // Null if the errand could not be sent, or did not end in time.
  void* send(const Errand& errand, const hvt_source& source) {
    const Nanos deadline = absolute_now() + kErrandPatience;
    for (State seen = kFree; !state_.compare_exchange_strong(seen, kTaken); seen = kFree) {
      if (seen == kGivenUp || !await_change(seen, deadline)) return nullptr;
    }
    errand_ = errand;
    state_ = kSent;
    source.wake();
    while (state_ == kSent && await_change(kSent, deadline)) {
    }
    if (State seen = kSent; state_.compare_exchange_strong(seen, kGivenUp)) return nullptr;
    void* const result = result_;
    change_to(kFree);
    return result;
  }

  void serve(hvt_source& source) {
    if (const State seen = state_; seen != kSent && seen != kGivenUp) return;
    result_ = errand_.run(source);
    if (State seen = kSent; !state_.compare_exchange_strong(seen, kDone)) state_ = kFree;
    wake_waiters();
  }

  void clear_in_child() { state_ = kFree; }

 private:
  enum State : uint32_t { kFree, kTaken, kSent, kDone, kGivenUp };

  bool await_change(State from, Nanos deadline) {
    const timespec left{0, (deadline - absolute_now()).count()};
    if (left.tv_nsec <= 0) return false;
    ::syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, from, &left);
    return true;
  }
  void wake_waiters() { ::syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, INT32_MAX); }
  void change_to(State state) {
    state_ = state;
    wake_waiters();
  }

  std::atomic<State> state_ = kFree;
  Errand errand_{};
  void* result_ = nullptr;
};

// None has a destructor to run, so events may come from the program's static constructors and destructors.
constinit std::mutex start_mutex;
constinit std::atomic<hvt_source*> the_source = nullptr;
constinit Mailbox mailbox;

// On a slow path, which a traced allocator must not enter again.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool on_slow_path = false;

class SlowPath {
 public:
  SlowPath() { on_slow_path = true; }
  SlowPath(const SlowPath&) = delete;
  ~SlowPath() {
    on_slow_path = false;
    errno = errno_before_;
  }

  bool may_be_in_handler() const { return signals_.any_was_blocked(); }

 private:
  int errno_before_ = errno;
  SignalsBlocked signals_;
};

hvt_source* start() {
  watch_for_fork();
  const std::lock_guard starting(start_mutex);
  if (the_source != nullptr) return the_source;
  hvt_source_desc desc{};
  desc.name = program_invocation_short_name;
  auto source = std::make_unique<hvt_source>(desc, ClockSpec{}, SourceRole::kProcess);
  source->on_start = [] { on_slow_path = true; };
  source->on_filter = [self = source.get()] { update_sites(*self); };
  source->on_wake = [self = source.get()] { mailbox.serve(*self); };
  source->more_event_names = site_names;
  source->start();
  return the_source = source.release();
}

void lock_for_fork() {
  start_mutex.lock();
  sites_mutex().lock();
  hvt_source::lock_all();
}

void unlock_after_fork() {
  hvt_source::unlock_all();
  sites_mutex().unlock();
  start_mutex.unlock();
}

// The child registers anew at its first event.
void reset_in_child() {
  hvt_source::abandon_all(forget_lane_in_child());
  the_source = nullptr;
  mailbox.clear_in_child();
  reset_sites_in_child();
  unlock_after_fork();
}

[[gnu::destructor]] void note_exit() {
  hvt_source* source = the_source;
  if (source == nullptr) return;
  await_identity(*source, nullptr);
  source->registry.note_exit();
}

}  // namespace

void watch_for_fork() {
  static std::once_flag once;
  std::call_once(once, [] {
    watch_for_thread_ends();
    ::pthread_atfork(lock_for_fork, unlock_after_fork, reset_in_child);
  });
}

hvt_source* process_source() { return the_source.load(std::memory_order_acquire); }

hvt_source* start_process_source() {
  if (hvt_source* source = process_source(); source != nullptr || on_slow_path) return source;
  static constinit std::atomic<Nanos> next_attempt{};
  if (absolute_now() < next_attempt.load()) return nullptr;
  const SlowPath slow;
  try {
    return start();
  } catch (const std::exception&) {
    // Out of memory, threads or descriptors.
    next_attempt = absolute_now() + 1s;
    return nullptr;
  }
}

void* Errand::run(hvt_source& source) const noexcept {
  try {
    return run_(action_.data(), source);
  } catch (const std::exception&) {
    return nullptr;
  }
}

void* run_safely(const Errand& errand) {
  hvt_source* source = start_process_source();
  if (source == nullptr || on_slow_path) return nullptr;
  const SlowPath slow;
  return slow.may_be_in_handler() && source->serving() ? mailbox.send(errand, *source) : errand.run(*source);
}

}  // namespace hvtrace::sdk

hvt_source* hvt_process() { return hvtrace::sdk::start_process_source(); }
