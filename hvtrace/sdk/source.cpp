#include "sdk/source.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <csignal>
#include <set>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/overloaded.hpp"
#include "base/unix_socket.hpp"

using namespace hvtrace;

namespace {

constexpr auto kCollectorPatience = 1000ms;
constexpr auto kRetryPeriod = 1000ms;
constexpr int kSamplesInBurst = 8;

thread_local const hvt_source* served_here = nullptr;

// Never destroyed: sources outlive static destructors.
std::set<hvt_source*>& all_sources() {
  static auto* const sources = new std::set<hvt_source*>;
  return *sources;
}

// The program's signals are not ours to take, so our thread starts with all of them blocked.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

std::mutex& hvt_source::list_mutex() {
  static std::mutex mutex;
  return mutex;
}

hvt_source::hvt_source(const hvt_source_desc& desc, const ClockSpec& spec, SourceRole role)
    : clock(spec),
      desc_(desc),
      registration_{.name = std::string(desc.name).substr(0, kMaxNameBytes),
                    .role = role,
                    .clock = spec,
                    .answers_flush = desc.flush != nullptr || !spec.is_machine_time(),
                    .trails = desc.flush == nullptr && role != SourceRole::kProcess},
      wake_(::eventfd(0, EFD_CLOEXEC)) {
  if (!wake_) throw_errno("eventfd");
  const std::lock_guard lock(list_mutex());
  all_sources().insert(this);
}

hvt_source::~hvt_source() {
  const std::lock_guard lock(list_mutex());
  all_sources().erase(this);
}

void hvt_source::abandon_all() {
  for (hvt_source* source : all_sources()) {
    source->abandoned_ = true;
    source->recording_ = false;
    source->registry.disable_without_locking();
    source->socket_.reset();
    source->wake_.reset();
  }
}

void hvt_source::start() {
  std::unique_lock lock(settled_mutex_);
  {
    const SignalsBlocked blocked;
    thread_ = std::thread([this] {
      // Waits until `thread_` is set: a callback may unregister at once.
      std::unique_lock(settled_mutex_).unlock();
      serve();
    });
  }
  settled_changed_.wait_for(lock, kCollectorPatience, [this] { return settled_; });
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
  std::call_once(joined_, [this] {
    ::eventfd_write(wake_.get(), 1);
    if (!joining_.exchange(true)) thread_.join();
  });
  return true;
}

void hvt_source::serve() {
  served_here = this;
  ::pthread_setname_np(::pthread_self(), "hvtrace");
  while (!stopping_) {
    socket_ = discovery_.connect();
    try {
      if (socket_) converse();
    } catch (const Error&) {
      // A collector that talks nonsense is treated like one that has gone.
    }
    end_recording();
    socket_.reset();
    settle();
    pollfd woken{wake_.get(), POLLIN, 0};
    if (!stopping_) ::poll(&woken, 1, kRetryPeriod.count());
  }
  // start() may still be on its way out, so in this case the object itself stays.
  if (unregistered_by_callback_ && !joining_.exchange(true)) thread_.detach();
}

void hvt_source::converse() {
  while (!stopping_) {
    std::array ready{pollfd{socket_.get(), POLLIN, 0}, pollfd{wake_.get(), POLLIN, 0}};
    ::poll(ready.data(), ready.size(), -1);
    if ((ready[0].revents & POLLNVAL) != 0 || (ready[1].revents & POLLNVAL) != 0) {
      // The program closed our descriptors, and their numbers may be its own by now.
      socket_.release();
      wake_.release();
      stopping_ = true;
      return;
    }
    const Packet packet = receive_packet(socket_);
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
  while (!send_packet(socket_, bytes, passed)) {
    pollfd room{socket_.get(), POLLOUT, 0};
    if (errno != EAGAIN || ::poll(&room, 1, kCollectorPatience.count()) <= 0) return false;
  }
  return true;
}

void hvt_source::call(Callback callback) {
  if (callback != nullptr && !unregistered_by_callback_) callback(this, desc_.context);
}

void hvt_source::set_filter(const std::vector<std::string>& patterns) {
  registry.set_filter(EventFilter(patterns));
  if (on_filter) on_filter();
}

void hvt_source::configure(const local::Configure& wanted) {
  if (!wanted.recording) {
    end_recording();
  } else if (recording()) {
    set_filter(wanted.patterns);
    call(desc_.filter_changed);
  } else if (begin_recording(wanted)) {
    call(desc_.enable);
    call(desc_.describe);
  }
  settle();
}

bool hvt_source::begin_recording(const local::Configure& wanted) {
  const Arena* arena = registry.prepare_arena(wanted.ring_bytes);
  if (arena == nullptr) return false;
  registration_.ring_bytes = arena->ring_bytes();
  // Before any record is made: a collector that has read the clock then also finds this message.
  if (!send(registration_, arena->fd().get())) return false;
  clock.take_samples();
  recording_ = true;
  sample_clock();
  set_filter(wanted.patterns);
  return true;
}

void hvt_source::end_recording() {
  if (!recording()) return;
  call(desc_.flush);
  call(desc_.disable);
  set_filter({});
  sample_clock();
  recording_ = false;
  send_samples();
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
