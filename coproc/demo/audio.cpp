// The DSP demo's host program: it feeds audio to the DSP in real time, and resets it on the way.
//   demo-audio MEMORY BLOCKS
#include "../firmware/audio.h"

#include <sys/mman.h>

#include <atomic>
#include <cmath>
#include <cstdio>
#include <hvtrace/trace.hpp>
#include <memory>
#include <numbers>
#include <stdexcept>
#include <string>
#include <thread>

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kBlockPeriod = std::chrono::nanoseconds{1s} * DEMO_BLOCK_SAMPLES / DEMO_SAMPLE_RATE;
constexpr auto kPatience = 30s;
constexpr size_t kMappedBytes = DEMO_AUDIO_OFFSET + sizeof(demo_audio);

struct Unmap {
  void operator()(char* start) const { ::munmap(start, kMappedBytes); }
};

std::unique_ptr<char, Unmap> map_memory(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "r+e"), std::fclose);
  void* start =
      file ? ::mmap(nullptr, kMappedBytes, PROT_READ | PROT_WRITE, MAP_SHARED, ::fileno(file.get()), 0)
           : MAP_FAILED;
  if (start == MAP_FAILED) throw std::system_error(errno, std::generic_category(), path);
  return std::unique_ptr<char, Unmap>(static_cast<char*>(start));
}

void await(const volatile uint32_t& word, uint32_t value) {
  const auto deadline = Clock::now() + kPatience;
  while (word != value) {
    if (Clock::now() > deadline) throw std::runtime_error("the DSP does not answer");
    std::this_thread::sleep_for(50us);
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

// A tone that rises from 100 Hz to 4 kHz in each second, so that the filter lets less and less of it through.
int16_t sweep(uint64_t sample) {
  const double time = static_cast<double>(sample % DEMO_SAMPLE_RATE) / DEMO_SAMPLE_RATE;
  return static_cast<int16_t>(20'000 * std::sin(2 * std::numbers::pi * (100 + 1950 * time) * time));
}

void filter_block(volatile demo_audio& audio, uint32_t block) {
  int32_t last_taps = 0;
  for (uint32_t i = 0; i < DEMO_BLOCK_SAMPLES; ++i) {
    audio.input[i] = sweep(uint64_t{block} * DEMO_BLOCK_SAMPLES + i);
    if (i >= DEMO_BLOCK_SAMPLES - DEMO_FILTER_TAPS) last_taps += audio.input[i];
  }
  HVT_SCOPE("audio", "submit", "block", block, "flow", hvtrace::Flow{block});
  std::atomic_thread_fence(std::memory_order_seq_cst);
  audio.submitted = block;
  await(audio.completed, block);
  HVT_INSTANT("audio", "complete", "block", block, "flow", hvtrace::Flow{block});
  if (audio.output[DEMO_BLOCK_SAMPLES - 1] != last_taps / DEMO_FILTER_TAPS) {
    throw std::runtime_error("the DSP's output is wrong in block " + std::to_string(block));
  }
}

void play(const std::string& path, uint32_t blocks) {
  const auto memory = map_memory(path);
  auto& audio = *reinterpret_cast<volatile demo_audio*>(memory.get() + DEMO_AUDIO_OFFSET);
  auto due = Clock::now();
  for (uint32_t block = 1; block <= blocks; ++block) {
    filter_block(audio, block);
    if (block == blocks / 4) {
      HVT_SCOPE("audio", "reset");
      audio.reset = 1;
      await(audio.reset, 0);
    }
    due = std::max(due + kBlockPeriod, Clock::now());
    std::this_thread::sleep_until(due);
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw std::runtime_error("usage: demo-audio MEMORY BLOCKS");
    play(argv[1], static_cast<uint32_t>(std::stoul(argv[2])));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "demo audio: %s\n", error.what());
    return 1;
  }
}
