// Writes numbered records in bursts until SIGTERM, and keeps its own count of them in a file.
//   counting-writer FILE RECORDS_IN_A_BURST PADDING_BYTES
#include <fcntl.h>
#include <sys/mman.h>

#include <csignal>
#include <hvtrace/trace.hpp>
#include <string>
#include <thread>
#include <vector>

#include "faults/own_counts.hpp"

namespace {

using namespace std::chrono_literals;
using namespace hvtrace::test;

std::atomic<bool> ending;

void write_bursts(size_t thread, ThreadCounts& counts, int burst, const std::string& padding) {
  while (!ending) {
    for (int i = 0; i < burst; ++i) {
      const uint64_t before = counts.begun;
      // The values are evaluated only if the event is enabled.
      HVT_INSTANT("app", "tick", "thread", thread, "number", counts.begun++, "padding", padding);
      if (counts.begun != before && HVT_ENABLED("app", "tick")) ++counts.finished;
    }
    std::this_thread::sleep_for(1ms + burst * 50us);
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  void* shared = ::mmap(nullptr, sizeof(OwnCounts), PROT_READ | PROT_WRITE, MAP_SHARED,
                        ::open(argv[1], O_RDWR | O_CLOEXEC), 0);
  if (shared == MAP_FAILED) return 1;
  std::signal(SIGTERM, [](int) { ending = true; });
  std::vector<std::jthread> threads;
  threads.reserve(kWritingThreads);
  for (ThreadCounts& counts : *static_cast<OwnCounts*>(shared)) {
    threads.emplace_back(write_bursts, threads.size(), std::ref(counts), std::stoi(argv[2]),
                         std::string(std::stoul(argv[3]), 'x'));
  }
}
