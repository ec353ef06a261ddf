// Spends its processor time in known functions: hot-app SCENE MILLISECONDS [COMMAND...]. It then becomes the
// command, if there is one.
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <string_view>

// Each keeps its name and its own frame.
#if defined(__clang__)
#define PLANTED [[gnu::noinline]]
#else
#define PLANTED [[gnu::noipa]]
#endif

namespace planted {

volatile uint64_t sink;

bool has_run_for(int64_t milliseconds) {
  timespec used{};
  ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return used.tv_sec * 1000 + used.tv_nsec / 1'000'000 >= milliseconds;
}

template <class Number>
PLANTED void hot(Number rounds) {
  for (Number i = 0; i < rounds; ++i) sink = sink * 31 + 7;
}

PLANTED void compute(int64_t milliseconds) {
  while (!has_run_for(milliseconds)) hot(1'000'000);
}

PLANTED void read_zeros(int64_t milliseconds) {
  static std::array<char, 1 << 20> buffer;
  const int zeros = ::open("/dev/zero", O_RDONLY | O_CLOEXEC);
  while (!has_run_for(milliseconds) && ::read(zeros, buffer.data(), buffer.size()) > 0) {
  }
}

}  // namespace planted

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const int64_t milliseconds = std::strtoll(argv[2], nullptr, 10);
  if (std::string_view(argv[1]) == "read") {
    planted::read_zeros(milliseconds);
  } else {
    planted::compute(milliseconds);
  }
  return argc > 3 ? ::execvp(argv[3], argv + 3) : 0;
}
