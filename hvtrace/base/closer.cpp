#include "base/closer.hpp"

#include <sys/socket.h>

#include <array>
#include <csignal>
#include <cstring>
#include <ctime>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace hvtrace {
namespace {

// Further users share one more thread. The process's own user never has to.
constexpr size_t kMaxClosingThreads = 32;
constexpr size_t kMaxWaitingDescriptors = 16;
constexpr size_t kConnectionsInPack = 16;
constexpr timespec kLongestLinger{0, 1'000'000};

// While it lives, the calling thread gets a signal with no effect but to end an interruptible wait.
class WaitBreaker {
 public:
  WaitBreaker() {
    struct sigaction action {};
    action.sa_handler = [](int) {};
    action.sa_flags = SA_RESTART;
    ::sigaction(SIGRTMIN, &action, nullptr);
    sigset_t others;
    sigfillset(&others);
    sigdelset(&others, SIGRTMIN);
    ::pthread_sigmask(SIG_SETMASK, &others, nullptr);

    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = SIGRTMIN;
    event._sigev_un._tid = ::gettid();
    armed_ = ::timer_create(CLOCK_MONOTONIC, &event, &timer_) == 0;
    const itimerspec period{kLongestLinger, kLongestLinger};
    if (armed_) ::timer_settime(timer_, 0, &period, nullptr);
  }
  WaitBreaker(const WaitBreaker&) = delete;
  ~WaitBreaker() {
    if (armed_) ::timer_delete(timer_);
  }

 private:
  timer_t timer_{};
  bool armed_ = false;
};

// Replaces the last connections by one socket in whose queue they wait. They then cost this process no
// descriptors, and the kernel limits how many descriptors their user can have waiting in them.
void pack_connections(std::vector<Fd>& connections) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  const Fd sender{ends[0]};
  Fd pack{ends[1]};
  const size_t kept = connections.size() - kConnectionsInPack;
  std::array<int, kConnectionsInPack> numbers{};
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = connections[kept + i].get();

  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof numbers)> control{};
  msghdr header{};
  header.msg_control = control.data();
  header.msg_controllen = control.size();
  auto* const rights = reinterpret_cast<cmsghdr*>(control.data());
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof numbers);
  std::memcpy(control.data() + CMSG_LEN(0), numbers.data(), sizeof numbers);
  if (::sendmsg(sender.get(), &header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) return;
  connections.resize(kept);
  connections.push_back(std::move(pack));
}

class Closers {
 public:
  struct Queue {
    std::vector<Fd> passed;
    std::vector<Fd> connections;
    bool has_thread = false;
  };

  // Never destroyed: the process must be able to end while a thread still waits.
  static Closers& instance() {
    static Closers& closers = *new Closers;
    return closers;
  }

  void add(Fd fd, Uid user, std::vector<Fd> Queue::*kind) {
    const std::lock_guard lock(mutex_);
    const Uid key = key_of(user);
    Queue& queue = queues_[key];
    (queue.*kind).push_back(std::move(fd));
    if (queue.connections.size() >= kConnectionsInPack) pack_connections(queue.connections);
    if (queue.has_thread) return;
    try {
      std::thread([this, key] { close_all(key); }).detach();
      queue.has_thread = true;
    } catch (const std::system_error&) {
      // The user's next descriptor tries again.
    }
  }

  bool piles_up(Uid user) {
    const std::lock_guard lock(mutex_);
    if (queues_.empty()) return false;
    const auto queue = queues_.find(key_of(user));
    return queue != queues_.end() && queue->second.passed.size() >= kMaxWaitingDescriptors;
  }

 private:
  Uid key_of(Uid user) const {
    const bool has_own =
        queues_.size() < kMaxClosingThreads || queues_.contains(user) || user == Uid{::geteuid()};
    return has_own ? user : kNoUid;
  }

  // Empty once there is none, and the queue is then gone.
  Fd take_next(Uid key) {
    const std::lock_guard lock(mutex_);
    Queue& queue = queues_.at(key);
    std::vector<Fd>& waiting = queue.passed.empty() ? queue.connections : queue.passed;
    if (waiting.empty()) {
      queues_.erase(key);
      return {};
    }
    Fd next = std::move(waiting.back());
    waiting.pop_back();
    return next;
  }

  void close_all(Uid key) {
    const WaitBreaker breaker;
    while (Fd next = take_next(key)) next.reset();
  }

  std::mutex mutex_;
  std::map<Uid, Queue> queues_;  // Guarded by the mutex.
};

}  // namespace

void close_passed_descriptor(Fd fd, Uid user) {
  if (fd) Closers::instance().add(std::move(fd), user, &Closers::Queue::passed);
}

void close_connection(Fd unix_socket, Uid user) {
  if (unix_socket) Closers::instance().add(std::move(unix_socket), user, &Closers::Queue::connections);
}

bool closes_pile_up(Uid user) { return Closers::instance().piles_up(user); }

}  // namespace hvtrace
