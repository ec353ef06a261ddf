// A program that knows nothing of hvtrace, with functions and static probes to make slices of.
//   probed-app SCENE COUNT
#define _SDT_HAS_SEMAPHORES 1  // NOLINT(bugprone-reserved-identifier)
#define SDT_USE_VARIADIC
#include <sys/sdt.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csetjmp>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

// The tracer counts these up while it listens. Until then the probes are skipped, as PostgreSQL's are.
#define SEMAPHORE(probe) [[gnu::section(".probes")]] volatile unsigned short app_##probe##_semaphore = 0
#define PROBE(probe, ...) \
  if (app_##probe##_semaphore != 0) STAP_PROBEV(app, probe, __VA_ARGS__)

// NOLINTBEGIN(readability-identifier-naming, cert-err52-cpp)
extern "C" {

SEMAPHORE(query__start);
SEMAPHORE(query__done);
SEMAPHORE(query__abort);
SEMAPHORE(job__queued);
SEMAPHORE(job__done);
SEMAPHORE(kinds);

int counters[4] = {0, 0, -77, 0};
std::jmp_buf way_out;

enum Leaving : int { kReturn, kJump, kThrow, kExitThread, kSleep };

// These three are weak, so that the compiler makes no copies of them for constant arguments.

// Calls itself down to depth 0, and leaves from there. Returns its depth.
[[gnu::weak, gnu::noinline]] int descend(int depth, Leaving leaving) {
  if (depth > 0) {
    const volatile int below = descend(depth - 1, leaving);
    return below + 1;
  }
  if (leaving == kJump) std::longjmp(way_out, 1);
  if (leaving == kThrow) throw leaving;
  if (leaving == kExitThread) ::syscall(SYS_exit, 0);
  if (leaving == kSleep) ::usleep(300'000);
  return 0;
}

// It ends by a jump, and has no return of its own.
[[gnu::weak, gnu::noinline]] int hand_over(int depth) { return descend(depth, kReturn); }

// Its callees leave it by longjmp, and it returns as usual.
[[gnu::weak, gnu::noinline]] int survive(int depth) {
  if (setjmp(way_out) == 0) descend(depth, kJump);
  return 0;
}

}  // extern "C"

namespace {

// Every third query fails, and skips its last probe. That probe has two sites.
[[gnu::noinline]] void run_query(int number, useconds_t time) {
  const std::string sql = "SELECT " + std::to_string(number);
  PROBE(query__start, sql.c_str(), number);
  ::usleep(time);
  if (number % 3 == 2) {
    PROBE(query__abort, number);
  } else if (number % 3 == 1) {
    PROBE(query__done, -number);
  } else {
    PROBE(query__done, 1000);
  }
}

// They end in the opposite order, on another thread.
void run_jobs(int count) {
  for (int id = 0; id < count; ++id) PROBE(job__queued, id);
  std::thread([count] {
    ::usleep(300'000);
    for (int id = count; id-- > 0;) PROBE(job__done, id, 2 * id);
  }).join();
}

void run_together(int count, Leaving leaving) {
  std::vector<std::thread> threads;
  threads.reserve(static_cast<size_t>(count));
  for (int i = 0; i < count; ++i) threads.emplace_back(descend, 0, leaving);
  for (std::thread& thread : threads) thread.join();
}

void throw_once() {
  try {
    descend(0, kThrow);
  } catch (Leaving) {
    descend(0, kReturn);
  }
}

}  // namespace
// NOLINTEND(readability-identifier-naming, cert-err52-cpp)

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::string scene = argv[1];
  const int count = std::stoi(argv[2]);
  for (int i = 0; scene == "queries" && i < count; ++i) run_query(i, 2000);
  for (int i = 0; scene == "calls" && i < count; ++i) ::syscall(SYS_readahead, -1, 0, i);
  if (scene == "slow") run_query(0, static_cast<useconds_t>(count) * 1000);
  if (scene == "jobs") run_jobs(count);
  if (scene == "recurse") descend(count, kReturn);
  if (scene == "tail") hand_over(count);
  if (scene == "jump") descend(survive(count), kReturn);
  if (scene == "throw") throw_once();
  if (scene == "exit") run_together(count, kExitThread);
  if (scene == "sleep") run_together(count, kSleep);
  if (scene == "kinds")
    PROBE(kinds, static_cast<signed char>(-count), counters[2], -5, argv[1], &counters[0]);
  return 0;
}
