// The programs that the benchmarks record. Each prints the nanoseconds that its work took.
//   bench-load events COUNT RATE    events with two integers, RATE a second
//   bench-load ping-pong COUNT      round trips of a byte between two processes on one CPU
//   bench-load crowd COUNT          messages among 32 named processes, each to a random one, on all CPUs
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <hvtrace/trace.hpp>
#include <random>
#include <string>
#include <thread>

namespace {

using Clock = std::chrono::steady_clock;

void check(bool holds) {
  if (holds) return;
  std::perror("bench-load");
  ::_exit(1);
}

// It stays open for the life of the process.
struct Pipe {
  Pipe() { check(::pipe(ends.data()) == 0); }
  void send(int64_t message) const { check(::write(ends[1], &message, sizeof message) > 0); }
  int64_t receive() const {
    int64_t message = 0;
    check(::read(ends[0], &message, sizeof message) > 0);
    return message;
  }

  std::array<int, 2> ends{};
};

// A millisecond's worth at a time. The second integer is 16 bits of noise, which no coding saves.
void events(int64_t count, int64_t rate) {
  const Clock::time_point start = Clock::now();
  uint64_t noise = 1;
  for (int64_t i = 0; i < count;) {
    for (const int64_t end = std::min(count, i + rate / 1000); i < end; ++i) {
      noise = noise * 6364136223846793005U + 1;
      HVT_INSTANT("bench", "event", "sequence", i, "size", noise >> 48);
    }
    std::this_thread::sleep_until(start + std::chrono::microseconds(i * 1'000'000 / rate));
  }
}

void ping_pong(int64_t count) {
  cpu_set_t first{};
  CPU_SET(0, &first);
  check(::sched_setaffinity(0, sizeof first, &first) == 0);
  const Pipe there;
  const Pipe back;
  if (::fork() == 0) {
    for (int64_t i = 0; i < count; ++i) back.send(there.receive());
    ::_exit(0);
  }
  for (int64_t i = 0; i < count; ++i) {
    there.send(i);
    back.receive();
  }
}

// A message is the number of hops that it has left, or -1 to stop.
void crowd(int64_t count) {
  constexpr size_t kAtOnce = 4;
  const std::array<Pipe, 32> inboxes;
  const Pipe arrived;
  for (unsigned self = 0; self < inboxes.size(); ++self) {
    if (::fork() != 0) continue;
    ::prctl(PR_SET_NAME, ("worker-" + std::to_string(self)).c_str());
    std::minstd_rand random(self + 1);
    for (int64_t hops = 0; (hops = inboxes[self].receive()) >= 0;) {
      (hops == 0 ? arrived : inboxes[random() % inboxes.size()]).send(hops - 1);
    }
    ::_exit(0);
  }
  for (size_t i = 0; i < kAtOnce; ++i) inboxes[i].send(count / int64_t{kAtOnce});
  for (size_t i = 0; i < kAtOnce; ++i) arrived.receive();
  for (const Pipe& inbox : inboxes) inbox.send(-1);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string scene = argc > 2 ? argv[1] : "";
  const Clock::time_point start = Clock::now();
  if (scene == "events" && argc == 4) {
    events(std::stoll(argv[2]), std::stoll(argv[3]));
  } else if (scene == "ping-pong") {
    ping_pong(std::stoll(argv[2]));
  } else if (scene == "crowd") {
    crowd(std::stoll(argv[2]));
  } else {
    return 2;
  }
  std::printf("took %s\n", std::to_string(std::chrono::nanoseconds(Clock::now() - start).count()).c_str());
  while (::wait(nullptr) > 0) {
  }
}
