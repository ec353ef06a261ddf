// Writes events with two integers, through hvtrace or through LTTng-UST, and prints the nanoseconds of CPU
// time that one took: the median of all bursts, then that of the first burst.
//   bench-writer THREADS BURSTS EVENTS
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#ifdef WITH_LTTNG
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "lttng_event.h"
#define WRITE(sequence, size) lttng_ust_tracepoint(bench, event, sequence, size)
#else
#include <hvtrace/trace.hpp>
#define WRITE(sequence, size) HVT_INSTANT("bench", "event", "sequence", sequence, "size", size)
#endif

namespace {

using namespace std::chrono_literals;

double cpu_nanoseconds() {
  timespec now{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return 1e9 * static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec);
}

// LTTng's buffers belong to CPUs, so this gives each thread one of its own.
void move_to_own_cpu(size_t thread) {
  cpu_set_t allowed{};
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  for (size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) && thread-- != 0) CPU_CLR(cpu, &allowed);
  }
  ::sched_setaffinity(0, sizeof allowed, &allowed);
}

// Unrolled, so that the loop does not outweigh a disabled event. The barrier keeps one event's check from
// serving the next.
double time_burst(int64_t events) {
  const double start = cpu_nanoseconds();
  for (int64_t first = 0; first < events; first += 8) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < 8; ++i) {
      WRITE(first + i, (first + i) * 7919 % 65'536);
      asm volatile("" ::: "memory");
    }
  }
  return (cpu_nanoseconds() - start) / static_cast<double>(events);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const size_t threads = std::stoul(argv[1]);
  const size_t bursts = std::stoul(argv[2]);
  const int64_t events = std::stoll(argv[3]);
#ifndef WITH_LTTNG
  // LTTng-UST has met its daemon before main.
  hvt_process();
#endif
  std::vector<double> times(threads * bursts);
  const auto start = std::chrono::steady_clock::now();
  {
    std::vector<std::jthread> writers(threads);
    for (size_t thread = 0; thread < threads; ++thread) {
      writers[thread] = std::jthread([&, thread] {
        move_to_own_cpu(thread);
        for (size_t burst = 0; burst < bursts; ++burst) {
          std::this_thread::sleep_until(start + (burst + 1) * 50ms);
          times[thread * bursts + burst] = time_burst(events);
        }
      });
    }
  }
  const double first = times[0];
  std::ranges::sort(times);
  std::printf("median %f\nfirst %f\n", times[times.size() / 2], first);
}
