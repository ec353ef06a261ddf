// Large traces for the benchmarks of the commands that read files.
#pragma once

#include <string>

#include "base/units.hpp"

namespace hvtrace::test {

inline constexpr uint64_t kHugeRecords = 100'000'000;
inline constexpr Nanos kHugeStep = 100ns;  // From one record to the next.
inline constexpr uint64_t kMemoryLimit = uint64_t{256} << 20;

// The path of a trace of slices on 8 threads. It is written once, and removed at the end of the run.
std::string trace_of_slices(uint64_t records);

}  // namespace hvtrace::test
