// What is set up here serves the program until the guest ends, and so is never given back.
#include "incident.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <fstream>
#include <memory>
#include <mutex>
#include <random>
#include <semaphore>
#include <thread>
#include <vector>

#include "protocol.hpp"

// It is outside the namespace so that a profile gives it a short name. The volatile keeps its work from being
// optimized away.
[[gnu::noinline]] void rebuild_index(uint32_t steps) {
  volatile uint32_t state = steps;
  for (uint32_t step = 0; step < steps; ++step) state = state * 2654435761U + step;
}

namespace demo {
namespace {

constexpr size_t kPageBytes = 4096;
constexpr size_t kBlocksWritten = 10;

void require(bool done, const std::string& what) {
  if (!done) throw std::system_error(errno, std::generic_category(), "cannot " + what);
}

// How many steps of rebuild_index take so long here. The quickest of a few tries was disturbed least.
uint32_t steps_for(std::chrono::nanoseconds time) {
  constexpr uint32_t kSteps = 200'000;
  auto quickest = std::chrono::nanoseconds::max();
  for (int turn = 0; turn < 20; ++turn) {
    const auto start = std::chrono::steady_clock::now();
    rebuild_index(kSteps);
    quickest = std::min(quickest, std::chrono::steady_clock::now() - start);
  }
  return static_cast<uint32_t>(kSteps * time / quickest);
}

void outrank_all(pid_t thread) {
  const sched_param priority{1};
  require(::sched_setscheduler(thread, SCHED_FIFO, &priority) == 0, "give real-time priority");
}

// Returns once the host has acted on the cue.
Incident::Action cue_to_host(Cue cue) {
  static const int port = [] {
    int opened = -1;
    while ((opened = open_port(kCuePortName)) < 0) std::this_thread::sleep_for(std::chrono::milliseconds{10});
    return opened;
  }();
  return [cue] {
    Cue echo{};
    require(::write(port, &cue, sizeof cue) == sizeof cue && ::read(port, &echo, sizeof echo) == sizeof echo,
            "reach the host");
  };
}

// The host limits the disk. Only these requests use it.
Incident write_to_disk() {
  const int disk = ::open("/dev/vda", O_WRONLY | O_DIRECT | O_CLOEXEC);
  require(disk >= 0, "open /dev/vda");
  return {.during = [disk] {
    alignas(kPageBytes) static const std::array<char, kPageBytes> page{};
    for (size_t block = 0; block < kBlocksWritten; ++block) {
      require(::pwrite(disk, page.data(), page.size(), static_cast<off_t>(block * kPageBytes)) > 0,
              "write to /dev/vda");
    }
  }};
}

// Another process outranks ours on the guest's only CPU, and has work for each byte that it is sent.
Incident wake_a_hog() {
  const uint32_t steps = steps_for(kDelay);
  int ends[2];
  require(::pipe(ends) == 0, "make a pipe");
  const pid_t hog = ::fork();
  if (hog == 0) {
    ::pthread_setname_np(::pthread_self(), "compactor");
    ::close(ends[1]);
    for (char byte = 0; ::read(ends[0], &byte, 1) == 1;) rebuild_index(steps);
    ::_exit(0);
  }
  require(hog > 0, "start the hog");
  outrank_all(hog);
  return {.during = [pipe = ends[1]] { require(::write(pipe, "!", 1) == 1, "wake the hog"); }};
}

// The agent has much to do for a profile, and must wait until the function has returned.
Incident call_slow_function() {
  const uint32_t steps = steps_for(kDelay);
  outrank_all(::gettid());
  return {.during = [steps] { rebuild_index(steps); }};
}

// Another thread takes the lock just before the request, and sleeps while it holds it.
Incident wait_for_a_lock() {
  static std::mutex table;
  static std::binary_semaphore asked{0};
  static std::binary_semaphore taken{0};
  std::thread([] {
    ::pthread_setname_np(::pthread_self(), "backup");
    while (true) {
      asked.acquire();
      const std::lock_guard lock(table);
      taken.release();
      std::this_thread::sleep_for(kDelay);
    }
  }).detach();
  return {.in_every_request = [] { const std::lock_guard lock(table); },
          .before =
              [] {
                asked.release();
                taken.acquire();
              }};
}

// A cache outgrows the program's cgroup, so each new page first pushes an old one out, to compressed swap.
Incident outgrow_memory() {
  static constexpr size_t kPagesAtOnce = 2048;
  using Page = std::array<uint8_t, kPageBytes>;
  const std::string script =
      "echo 64M >/sys/block/zram0/disksize && mkswap /dev/zram0 && swapon /dev/zram0 && "
      "mount -t cgroup2 none /sys/fs/cgroup && cd /sys/fs/cgroup && echo +memory >cgroup.subtree_control && "
      "mkdir demo && echo 12M >demo/memory.max && echo $PPID >demo/cgroup.procs";
  if (std::system(script.c_str()) != 0) throw std::runtime_error("cannot limit the program's memory");
  // Few distinct bytes at random are slow to compress.
  Page content;
  std::minstd_rand random;
  for (uint8_t& byte : content) byte = static_cast<uint8_t>(random() % 4);
  const auto cache = std::make_shared<std::deque<std::vector<Page>>>();
  const auto grow = [cache, content] { cache->emplace_back(kPagesAtOnce, content); };
  grow();
  grow();
  return {.during = grow, .after = [cache] { cache->pop_front(); }};
}

}  // namespace

Incident prepare_incident(std::string_view name) {
  if (name == "disk-limit") return write_to_disk();
  if (name == "guest-hog") return wake_a_hog();
  if (name == "lock") return wait_for_a_lock();
  if (name == "reclaim") return outgrow_memory();
  if (name == "slow-function") return call_slow_function();
  if (name == "pause") return {.during = cue_to_host(Cue::kBegin)};
  if (name != "host-hog") return {};
  // A host's scheduler lets a thread that hardly runs go before any hog, so each request has some work.
  return {.in_every_request = [steps = steps_for(kDelay / kHostHogs)] { rebuild_index(steps); },
          .before = cue_to_host(Cue::kBegin),
          .after = cue_to_host(Cue::kEnd)};
}

int open_port(std::string_view name) {
  std::error_code none_yet;
  for (const auto& port : std::filesystem::directory_iterator("/sys/class/virtio-ports", none_yet)) {
    std::string its_name;
    std::ifstream(port.path() / "name") >> its_name;
    if (its_name == name) return ::open(("/dev" / port.path().filename()).c_str(), O_RDWR | O_CLOEXEC);
  }
  return -1;
}

}  // namespace demo
