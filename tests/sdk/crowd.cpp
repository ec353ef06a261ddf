// Many small programs, each a fork with one `app:tick` inside an `app:life`.
//   sdk-crowd live COUNT      Starts them 20 at a time, and says "started". All end when the input does.
//   sdk-crowd patient COUNT   The same, but each waits until it is recorded, however busy the collector is.
//   sdk-crowd passing COUNT   20 run at a time, and every tenth ends without closing its slice.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <hvtrace/trace.hpp>
#include <string>

namespace {

constexpr int kAtATime = 20;

bool patient = false;

void check(bool holds) {
  if (!holds) std::abort();
}

template <class Then>
void start_program(int number, Then then) {
  const pid_t child = ::fork();
  check(child >= 0);
  if (child > 0) return;
  while (patient && !HVT_ENABLED("app", "tick")) ::usleep(10'000);
  {
    HVT_SCOPE("app", "life");
    HVT_INSTANT("app", "tick", "i", number);
    then();
  }
  std::exit(0);
}

void await_programs() {
  for (int status = 0; ::wait(&status) > 0;) check(status == 0);
}

void live(int count) {
  std::array<int, 2> started{};
  std::array<int, 2> ending{};
  check(::pipe(started.data()) == 0 && ::pipe(ending.data()) == 0);
  char byte = 0;
  for (int number = 0; number < count; ++number) {
    start_program(number, [&] {
      ::close(ending[1]);
      check(::write(started[1], &byte, 1) == 1 && ::read(ending[0], &byte, 1) == 0);
    });
    if (number >= kAtATime) check(::read(started[0], &byte, 1) == 1);
  }
  for (int left = std::min(count, kAtATime); left > 0; --left) check(::read(started[0], &byte, 1) == 1);
  std::puts("started");
  std::fflush(stdout);
  while (::read(STDIN_FILENO, &byte, 1) > 0) {
  }
  ::close(ending[1]);
  await_programs();
}

void passing(int count) {
  for (int number = 0; number < count; ++number) {
    start_program(number, [number] {
      if (number % 10 == 0) std::exit(0);
    });
    if (number % kAtATime == kAtATime - 1) await_programs();
  }
  await_programs();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::string scene = argv[1];
  patient = scene == "patient";
  (scene == "passing" ? passing : live)(std::stoi(argv[2]));
}
