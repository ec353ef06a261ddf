// An application for the tests to record.
//   traced-app SCENE [COUNT]
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <hvtrace/trace.hpp>
#include <map>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace std::chrono_literals;

void count_up(int count) {
  for (int i = 0; i < count; ++i) HVT_INSTANT("app", "tick", "i", i);
}

void all_kinds(int /*count*/) {
  enum class Colour : uint8_t { kRed = 3 };
  HVT_SCOPE("app", "outer", "rows", -5, "flow", hvtrace::Flow{77});
  HVT_SCOPE("app", "inner");
  HVT_INSTANT("app", "values", "u", UINT64_MAX, "f", 1.5, "b", true, "e", Colour::kRed, "s",
              std::string("a\"\n\x1b\xff"), "bytes", hvtrace::Bytes{"\1\xfe", 2}, "long",
              std::string(5000, 'x'));
  HVT_COUNTER("mem", "rss", 4096U);
  int evaluated = 0;
  HVT_INSTANT("other", "lazy", "n", ++evaluated);
  std::printf("evaluated %d\n", evaluated);
}

void threads(int count) {
  for (int wave = 0; wave < 25; ++wave) {
    std::vector<std::jthread> workers;
    workers.reserve(4);
    for (int i = 0; i < 4; ++i) workers.emplace_back(count_up, count);
  }
}

void forks(int count) {
  HVT_SCOPE("app", "parent");
  count_up(count);
  const pid_t child = ::fork();
  count_up(count);
  if (child != 0) ::waitpid(child, nullptr, 0);
}

void crashes(int count) {
  count_up(count);
  std::raise(SIGKILL);
}

void signals(int count) {
  static std::atomic<int> handled;
  const auto handler = [](int) {
    ++handled;
    HVT_INSTANT("app", "signal");
  };
  handler(0);
  std::signal(SIGALRM, handler);
  ::ualarm(100, 100);
  count_up(count);
  ::ualarm(0, 0);
  std::printf("%d\n", handled + count);
}

// Each tick has its own time on this machine's clock, and the ticks go on until `count` or a signal.
void steady(int count) {
  for (int i = 0; i < count; ++i) {
    const int64_t before = hvt_now();
    HVT_INSTANT("app", "tick", "i", i, "before", before);
    std::this_thread::sleep_for(1ms);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)(int)> scenes{
      {"count", count_up}, {"kinds", all_kinds}, {"threads", threads}, {"fork", forks},
      {"crash", crashes},  {"signals", signals}, {"steady", steady}};
  if (argc < 2) return 2;
  scenes.at(argv[1])(argc > 2 ? std::stoi(argv[2]) : 0);
}
