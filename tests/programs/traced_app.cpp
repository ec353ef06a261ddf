// An application for the tests to record.
//   traced-app SCENE [COUNT]
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

// After <sys/socket.h>, which it needs.
#include <linux/vm_sockets.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <fstream>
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

// Its records do not compress to nothing.
void noisy(int count) {
  HVT_SCOPE("app", "run");
  for (int i = 0; i < count; ++i)
    HVT_INSTANT("app", "tick", "i", i, "noise", std::hash<std::string>{}(std::to_string(i)));
}

// Pieces of the alphabet, of every length and at every alignment, slowly enough for a small ring.
void strings(int count) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";
  for (size_t i = 0; i < static_cast<size_t>(count); ++i) {
    HVT_INSTANT("app", "words", "first", kLetters.substr(i % 8, i % 19), "i", i, "second",
                kLetters.substr(i % 27));
    if (i % 20 == 0) std::this_thread::sleep_for(1ms);
  }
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

// Stands in for a driver whose tracepoint carries the ticks of a 24-bit counter at 19.2 MHz, mostly long
// after the fact. Nothing else calls readahead.
void driver(int count) {
  HVT_INSTANT("app", "start");
  for (int i = 0; i < count; ++i) {
    HVT_INSTANT("app", "interrupt");
    const int64_t ticks = hvt_now() * 192 / 10'000 & 0xffffff;
    if (i % 5 != 0) std::this_thread::sleep_for(10ms);
    ::readahead(-1, ticks, static_cast<size_t>(i));
    std::this_thread::sleep_for(5ms);
  }
}

// Connects to a vsock port of its own machine, which must be a guest of the tests, and says whether it is
// kept.
void local_vsock(int port) {
  std::string parameters;
  std::getline(std::ifstream("/proc/cmdline"), parameters);
  if (parameters.find("agent=vsock") == std::string::npos) return;
  const sockaddr_vm address{
      .svm_family = AF_VSOCK, .svm_port = static_cast<unsigned>(port), .svm_cid = VMADDR_CID_LOCAL};
  pollfd stream{::socket(AF_VSOCK, SOCK_STREAM, 0), POLLIN, 0};
  const bool connected =
      ::connect(stream.fd, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  std::puts(!connected ? "refused" : ::poll(&stream, 1, 20'000) > 0 ? "closed" : "kept");
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)(int)> scenes{
      {"count", count_up}, {"kinds", all_kinds},   {"threads", threads}, {"fork", forks},
      {"crash", crashes},  {"signals", signals},   {"steady", steady},   {"noisy", noisy},
      {"driver", driver},  {"vsock", local_vsock}, {"strings", strings}};
  if (argc < 2) return 2;
  scenes.at(argv[1])(argc > 2 ? std::stoi(argv[2]) : 0);
}
