// disk-requests DEVICE SECONDS: reads 4 KiB blocks one at a time, past the page cache, and prints their rate.
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>

int main(int argc, char** argv) {
  using Clock = std::chrono::steady_clock;
  constexpr size_t kBlock = 4096;
  if (argc != 3) return 2;
  const int disk = ::open(argv[1], O_RDONLY | O_DIRECT);
  const off_t blocks = ::lseek(disk, 0, SEEK_END) / off_t{kBlock};
  if (blocks <= 0) return 1;

  alignas(kBlock) std::array<char, kBlock> block;
  const Clock::time_point start = Clock::now();
  const Clock::time_point end = start + std::chrono::seconds(std::strtol(argv[2], nullptr, 10));
  off_t requests = 0;
  for (; Clock::now() < end; ++requests) {
    if (::pread(disk, block.data(), kBlock, requests * 7919 % blocks * off_t{kBlock}) != kBlock) return 1;
  }
  const std::chrono::duration<double> took = Clock::now() - start;
  std::printf("tps = %f\n", static_cast<double>(requests) / took.count());
}
