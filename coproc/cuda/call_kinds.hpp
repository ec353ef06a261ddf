// What a call of CUDA's means, by its name. CUPTI's numbers for calls are left alone, since each release adds
// some.
#pragma once

#include <cstdint>
#include <string>

namespace hvtrace::cuda {

struct CallKind {
  enum class Role : uint8_t {
    kTrivial,  // It only asks for some state, and programs make millions. It is not traced.
    kPlain,
    kLaunchesKernel,
    kCopiesAndWaits,
    kGivesOtherWork,
    kWaitsForStream,   // The stream is its first argument.
    kWaitsForContext,  // For the current one.
    kBeginsCapture,
    kEndsCapture,
  };

  // Takes CUPTI's name, such as "cudaLaunchKernel_ptsz_v7000".
  static CallKind of(std::string_view full_name);

  bool gives_work() const { return role >= Role::kLaunchesKernel && role <= Role::kGivesOtherWork; }
  bool waits() const { return role == Role::kWaitsForStream || role == Role::kWaitsForContext; }

  std::string name;  // As a program writes it: "cudaLaunchKernel".
  Role role = Role::kTrivial;
  bool per_thread_stream = false;  // The default stream is the calling thread's own.
  bool names_context = false;      // Its first argument is a context, or null for the current one.
};

}  // namespace hvtrace::cuda
