// The registers that finding a thread's callers needs, on each processor.
#pragma once

#include <asm/perf_regs.h>

#include <cstdint>

namespace hvtrace {

// A sample has the registers in the order of their bits, which is that of the members.
#if defined(__x86_64__)
struct UserRegisters {
  uint64_t frame = 0;
  uint64_t stack = 0;
  uint64_t program = 0;

  // A call leaves its return address on the stack only.
  static uint64_t link() { return 0; }
};
inline constexpr uint64_t kSampledRegisters =
    1ULL << PERF_REG_X86_BP | 1ULL << PERF_REG_X86_SP | 1ULL << PERF_REG_X86_IP;
inline constexpr int kDwarfFrameRegister = 6;
inline constexpr int kDwarfStackRegister = 7;
inline constexpr uint64_t kCodeAddressMask = ~uint64_t{0};
#elif defined(__aarch64__)
struct UserRegisters {
  uint64_t frame = 0;
  uint64_t link_register = 0;
  uint64_t stack = 0;
  uint64_t program = 0;

  uint64_t link() const { return link_register; }
};
inline constexpr uint64_t kSampledRegisters = 1ULL << PERF_REG_ARM64_X29 | 1ULL << PERF_REG_ARM64_LR |
                                              1ULL << PERF_REG_ARM64_SP | 1ULL << PERF_REG_ARM64_PC;
inline constexpr int kDwarfFrameRegister = 29;
inline constexpr int kDwarfStackRegister = 31;
// A return address may be signed in its high bits.
inline constexpr uint64_t kCodeAddressMask = (uint64_t{1} << 48) - 1;
#else
#error "--profile knows the registers of x86-64 and arm64 only"
#endif

}  // namespace hvtrace
