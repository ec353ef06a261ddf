// What the incidents' own clients and servers agree on. A request and its reply are one byte each.
#pragma once

#include <chrono>

namespace hvtrace::test {

// A run has kRequestsInARun requests, and the middle one of every kSlowEvery is slow.
inline constexpr int kRequestsInARun = 60;
inline constexpr int kSlowEvery = 20;
inline constexpr std::chrono::milliseconds kSlowRequestDelay{300};

constexpr bool is_slow_request(int number) { return number % kSlowEvery == kSlowEvery / 2; }

}  // namespace hvtrace::test
