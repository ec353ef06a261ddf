#include "sdk/source.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <set>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/overloaded.hpp"
#include "base/unix_socket.hpp"
#include "clock/cycles.hpp"
#include "sdk/signals.hpp"

using namespace hvtrace;

namespace {

constexpr auto kCollectorPatience = 1000ms;
// The last part of that is for telling the collector that the program goes on without it.
constexpr auto kTimeToTell = 50ms;
constexpr auto kRetryPeriod = 1000ms;
// A full queue is tried again after this long, and then after twice as long each time.
constexpr auto kFirstQueueRetry = 10ms;
constexpr int kSamplesInBurst = 8;

thread_local const hvt_source* served_here = nullptr;

// Never destroyed: sources outlive static destructors.
std::set<hvt_source*>& all_sources() {
  static auto* const sources = new std::set<hvt_source*>;
  return *sources;
}

std::mutex& list_mutex() {
  static std::mutex mutex;
  return mutex;
}

}  // namespace

hvt_source::hvt_source(const hvt_source_desc& desc, const ClockSpec& spec, SourceRole role)
    : clock(spec),
      desc_(desc),
      registration_{.name = std::string(desc.name).substr(0, kMaxNameBytes),
                    .role = role,
                    .clock = spec,
                    .answers_flush = desc.flush != nullptr || !spec.is_machine_time(),
                    .trails = desc.flush == nullptr && role != SourceRole::kProcess,
                    // A device's callbacks may keep the service thread from passing a wake-up on.
                    .wakes = role == SourceRole::kProcess && desc.flush == nullptr},
      wake_(Fd{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)}) {
  if (!wake_.fd()) throw_errno("eventfd");
  const std::lock_guard lock(list_mutex());
  all_sources().insert(this);
}

hvt_source::~hvt_source() {
  const std::lock_guard lock(list_mutex());
  all_sources().erase(this);
}

void hvt_source::lock_all() {
  list_mutex().lock();
  for (hvt_source* source : all_sources()) source->registry.lock_for_fork();
}

void hvt_source::unlock_all() {
  for (hvt_source* source : all_sources()) source->registry.unlock_after_fork();
  list_mutex().unlock();
}

void hvt_source::abandon_all(bool writing) {
  for (hvt_source* source : all_sources()) {
    source->abandoned_ = true;
    source->recording_ = false;
    source->registry.abandon(writing);
    source->socket_.reset();
    source->wake_.reset();
  }
}

void hvt_source::start() {
  std::unique_lock lock(settled_mutex_);
  {
    // The program's signals are not ours to take.
    const sdk::SignalsBlocked blocked;
    thread_ = std::thread([this] {
      // Waits until `thread_` is set: a callback may unregister at once.
      std::unique_lock(settled_mutex_).unlock();
      serve();
    });
  }
  const auto settled = [this] { return settled_; };
  if (settled_changed_.wait_for(lock, kCollectorPatience - kTimeToTell, settled)) return;
  missed_ = true;
  wake();
  settled_changed_.wait_for(lock, kTimeToTell, settled);
}

// The message waits in the socket, so even a collector that reads it after the program's end learns of it.
void hvt_source::tell_if_missed() {
  if (socket_.fd() && missed_.exchange(false)) send(local::Missed{});
}

void hvt_source::settle() {
  const std::lock_guard lock(settled_mutex_);
  settled_ = true;
  settled_changed_.notify_all();
}

bool hvt_source::close() {
  if (abandoned_) return false;
  stopping_ = true;
  if (served_here == this) {
    unregistered_by_callback_ = true;
    return false;
  }
  if (!wake()) return false;
  std::call_once(joined_, [this] {
    if (!joining_.exchange(true)) thread_.join();
  });
  return true;
}

void hvt_source::announce_thread() {
  if (!other_pid_space_ || abandoned_) return;
  thread_to_announce_ = true;
  wake();
}

void hvt_source::wake_collector(hvt_source* source) {
  if (source->abandoned_) return;
  const int errno_before = errno;
  source->collector_to_wake_ = true;
  source->wake();
  errno = errno_before;
}

bool hvt_source::wake() const { return wake_.intact() && ::eventfd_write(wake_.fd().get(), 1) == 0; }

// After wake().
void hvt_source::do_errands() {
  eventfd_t count = 0;
  ::eventfd_read(wake_.fd().get(), &count);
  if (collector_to_wake_.exchange(false) && recording()) send(local::Wake{});
  tell_if_missed();
  if (on_wake) on_wake();
  if (thread_to_announce_.exchange(false) && recording()) send(local::NewThread{});
}

void hvt_source::rest(Nanos period) {
  pollfd woken{wake_.fd().get(), POLLIN, 0};
  const Nanos end = absolute_now() + period;
  while (serving() && absolute_now() < end && ::poll(&woken, 1, static_cast<int>(period / 1ms)) > 0 &&
         serving())
    do_errands();
}

void hvt_source::serve() {
  served_here = this;
  ::pthread_setname_np(::pthread_self(), "hvtrace");
  if (on_start) on_start();
  Nanos queue_retry = kFirstQueueRetry;
  while (serving()) {
    try {
      sdk::Discovery::Attempt attempt = discovery_.connect();
      if (attempt.queue_full) {
        rest(std::exchange(queue_retry, std::min<Nanos>(2 * queue_retry, kRetryPeriod)));
        continue;
      }
      socket_.reset(std::move(attempt.socket));
      tell_if_missed();
      if (socket_.fd()) converse();
    } catch (const std::exception&) {
      // A collector that talks nonsense, or cannot be served for want of memory, is treated like one that has
      // gone.
    }
    end_recording();
    socket_.reset();
    settle();
    missed_ = false;
    queue_retry = kFirstQueueRetry;
    rest(kRetryPeriod);
  }
  settle();
  // start() may still be on its way out, so in this case the object itself stays.
  if (unregistered_by_callback_ && !joining_.exchange(true)) thread_.detach();
}

void hvt_source::converse() {
  while (!stopping_) {
    std::array ready{pollfd{socket_.fd().get(), POLLIN, 0}, pollfd{wake_.fd().get(), POLLIN, 0}};
    ::poll(ready.data(), ready.size(), -1);
    if (!socket_.intact() || !wake_.intact()) return;
    if (ready[1].revents != 0) do_errands();
    const Packet packet = receive_packet(socket_.fd());
    if (packet.status == Packet::Status::kClosed) return;
    for (const local::ToSource& message : local::decode_to_source(packet.bytes)) {
      std::visit(Overloaded{
                     [&](const local::Configure& wanted) { configure(wanted); },
                     [&](local::Flush) { flush(); },
                     [&](local::Describe) { describe(); },
                 },
                 message);
    }
  }
}

bool hvt_source::send(const local::FromSource& message, int passed) {
  const std::string bytes = local::encode(message);
  while (socket_.intact()) {
    if (send_packet(socket_.fd(), bytes, passed)) return true;
    pollfd room{socket_.fd().get(), POLLOUT, 0};
    if (errno != EAGAIN || ::poll(&room, 1, kCollectorPatience.count()) <= 0) break;
  }
  return false;
}

void hvt_source::call(Callback callback) {
  if (callback != nullptr && !unregistered_by_callback_) callback(this, desc_.context);
}

void hvt_source::set_filter(const local::Configure& wanted) {
  registry.set_filter(EventFilter(wanted.patterns), wanted.cycles && kHasCycleCounter);
  if (on_filter) on_filter();
}

void hvt_source::configure(const local::Configure& wanted) {
  if (!wanted.recording || wanted.serial != registration_.serial) end_recording();
  if (recording()) {
    set_filter(wanted);
    call(desc_.filter_changed);
  } else if (wanted.recording) {
    begin_recording(wanted);
    call(desc_.enable);
    call(desc_.describe);
  }
  settle();
}

// Throws Error if it cannot, so that the source connects anew and tries again.
void hvt_source::begin_recording(const local::Configure& wanted) {
  const Fd arena = registry.open_arena(wanted.ring_bytes);
  registration_.ring_bytes = wanted.ring_bytes;
  registration_.serial = wanted.serial;
  // Before any record is made: a collector that has read the clock then also finds this message.
  if (!arena || !send(registration_, arena.get())) {
    registry.close_arena();
    send(local::Missed{.no_buffers = true});
    throw Error("no buffers");
  }
  other_pid_space_ = wanted.other_pid_space;
  clock.take_samples();
  recording_ = true;
  sample_clock();
  set_filter(wanted);
}

void hvt_source::end_recording() {
  if (!recording()) return;
  call(desc_.flush);
  call(desc_.disable);
  set_filter({});
  sample_clock();
  recording_ = false;
  send_samples();
  registry.close_arena();
  send(local::Goodbye{});
}

void hvt_source::flush() {
  if (!recording()) return;
  flushed_ = {};
  call(desc_.flush);
  sample_clock();
  send_samples();
  send(flushed_);
}

void hvt_source::sample_clock() {
  const ClockSpec& spec = registration_.clock;
  const bool absolute = spec.owner == ClockOwner::kMachine;
  if (spec.is_machine_time() || (!absolute && desc_.read_clock == nullptr)) return;
  for (int i = 0; i < kSamplesInBurst && !unregistered_by_callback_; ++i) {
    const uint64_t restarts = clock.restarts();
    const Nanos before = continuous_now();
    uint64_t reading = absolute ? raw(as_ticks(absolute_now())) : 0;
    if (!absolute && desc_.read_clock(this, desc_.context, &reading) == 0) return;
    clock.add_sample({before, Ticks{reading}, continuous_now()}, restarts);
  }
}

void hvt_source::send_samples() {
  const std::vector<ClockSample> samples = clock.take_samples();
  for (std::span<const ClockSample> left = samples; !left.empty();) {
    const auto part = left.first(std::min(left.size(), local::kSamplesPerMessage));
    if (!send(local::Samples{{part.begin(), part.end()}})) return;
    left = left.subspan(part.size());
  }
}

void hvt_source::describe() {
  std::vector<std::string> known = registry.event_names();
  if (more_event_names) {
    for (std::string& name : more_event_names()) known.push_back(std::move(name));
  }
  local::Description description{registration_.name, {}};
  size_t bytes = 0;
  for (const std::string& name : std::set(known.begin(), known.end())) {
    bytes += name.size() + 4;
    if (bytes < kMaxPacketBytes - 2 * kMaxNameBytes) description.events.push_back(name);
  }
  send(description);
}
