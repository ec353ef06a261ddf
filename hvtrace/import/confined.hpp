// Runs a library that a damaged file can crash or hang in a child process, with limits.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/units.hpp"

namespace hvtrace::import {

// Every limit grows with the input, and none counts time in which the child waits for a disk or a processor.
// So a healthy file is not refused for its size, or for a busy machine.
struct Confinement {
  std::string library;
  uint64_t input_bytes = 0;
  // Beyond what this process has, and twice the input's size.
  uint64_t memory_bytes = uint64_t{1} << 30;
  // Processor time in which the child sends nothing and touches no new page. It may take four times as long
  // over sending nothing, and sleep for twelve times as long.
  Nanos patience = 5s;
};

// 0 for what is no plain file.
uint64_t bytes_in(const std::string& path);

using Send = std::function<void(std::string_view message)>;

// Runs `job` in a copy of this process, and gives its messages to `take`. What the job prints is discarded.
// Throws Error if the job does, or if it crashes or passes a limit. The copy has only the calling thread, so
// the job must need no lock that another thread may hold.
void run_confined(const Confinement& limits, const std::function<void(const Send&)>& job, const Send& take);

}  // namespace hvtrace::import
