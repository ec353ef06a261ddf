// What the check's three programs have in common. They know nothing of hvtrace.
//   check-API ROUNDS
// A round uploads a buffer, runs kKernelsInRound kernels, downloads the buffer, and waits. The program prints
// the device's name, and then how many nanoseconds its rounds took.
#pragma once

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace hvtrace::check {

inline constexpr int kKernelsInRound = 8;
// The exit status where the API has no device.
inline constexpr int kNoDevice = 77;

struct NoDevice : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// All three APIs give 0 for success.
inline void require(long long status, const char* call) {
  if (status != 0) throw std::runtime_error(std::string(call) + " gave error " + std::to_string(status));
}
#define REQUIRE(call) ::hvtrace::check::require(call, #call)

// `Workload` has a name() and a round(). One round more comes first, and is not timed.
template <class Workload>
int run_workload(int argc, char** argv) {
  try {
    const int rounds = argc == 2 ? std::atoi(argv[1]) : 0;
    if (rounds <= 0) throw std::runtime_error("give the number of rounds");
    Workload workload;
    workload.round();
    const auto began = std::chrono::steady_clock::now();
    for (int round = 0; round < rounds; ++round) workload.round();
    const std::chrono::nanoseconds took = std::chrono::steady_clock::now() - began;
    std::printf("%s\n%lld\n", workload.name().c_str(), static_cast<long long>(took.count()));
    return 0;
  } catch (const NoDevice& reason) {
    std::printf("%s\n", reason.what());
    return kNoDevice;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
    return 1;
  }
}

}  // namespace hvtrace::check
