// Writes events through hvtrace or through LTTng-UST, and prints the nanoseconds of CPU time that one took:
// the median of all bursts, then that of the first burst. An event has two integers, or an integer and a
// string.
//   bench-writer integers|string THREADS BURSTS EVENTS
#include <sched.h>

#include <algorithm>
#include <array>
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
#define WRITE_STRING(sequence, path) lttng_ust_tracepoint(bench, string, sequence, path)
#else
#include <hvtrace/trace.hpp>
#define WRITE(sequence, size) HVT_INSTANT("bench", "event", "sequence", sequence, "size", size)
#define WRITE_STRING(sequence, path) HVT_INSTANT("bench", "string", "sequence", sequence, "path", path)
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

// Both tracers have to find each one's length. It is not const, so that the compiler cannot do that for them.
std::array<const char*, 7> paths{"/",
                                 "/login",
                                 "/index.html",
                                 "/api/v2/orders/1842",
                                 "/static/css/site.min.css",
                                 "/api/v2/users/77120/avatar.png",
                                 "/search?q=noisy+neighbour&page=2&sort=date"};

// Unrolled, so that the loop does not outweigh a disabled event. The barrier keeps one event's check from
// serving the next.
template <bool WithString>
double time_burst(int64_t events) {
  const double start = cpu_nanoseconds();
  for (int64_t first = 0; first < events; first += 8) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < 8; ++i) {
      if constexpr (WithString) {
        WRITE_STRING(first + i, paths[static_cast<size_t>(first + i) % paths.size()]);
      } else {
        WRITE(first + i, (first + i) * 7919 % 65'536);
      }
      asm volatile("" ::: "memory");
    }
  }
  return (cpu_nanoseconds() - start) / static_cast<double>(events);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  const auto timed = std::string(argv[1]) == "string" ? time_burst<true> : time_burst<false>;
  const size_t threads = std::stoul(argv[2]);
  const size_t bursts = std::stoul(argv[3]);
  const int64_t events = std::stoll(argv[4]);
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
          times[thread * bursts + burst] = timed(events);
        }
      });
    }
  }
  const double first = times[0];
  std::ranges::sort(times);
  std::printf("median %f\nfirst %f\n", times[times.size() / 2], first);
}
