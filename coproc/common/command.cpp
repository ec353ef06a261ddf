#include "common/command.hpp"

#include <atomic>
#include <random>

namespace hvtrace::coproc {

// Flow ids are shared with all other sources, so these start at random.
uint64_t take_flows(uint64_t count) {
  static std::atomic<uint64_t> next = uint64_t{1} << 52 | uint64_t{std::random_device{}() >> 1} << 20;
  return next.fetch_add(count, std::memory_order_relaxed) + 1;
}

}  // namespace hvtrace::coproc
