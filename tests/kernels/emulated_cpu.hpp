// The processor that the guests of the kernels' tests get on x86-64.
#pragma once

#include "support/programs.hpp"

namespace hvtrace::test {

// QEMU 7.2 can spoil the flags after an emulated cmpxchg16b, and Linux 6.12 then panics while it boots.
inline Words cpu_for_any_kernel() { return {"-cpu", "qemu64,cx16=off"}; }

}  // namespace hvtrace::test
