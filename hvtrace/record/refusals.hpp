// How a trace tells of programs that were wanted and could not be recorded.
//
// A source stands in for them. It has no pid and no records, its name gives the cause, and it ends as
// expelled with a `detach` marker. So every reader, those of release 1.0 too, says that the count is not
// known.
#pragma once

#include <array>
#include <string_view>

#include "record/definitions.hpp"

namespace hvtrace {

enum class RefusalCause : uint8_t {
  kTooManyPrograms,
  kTooManyOfUser,
  kNoDescriptors,
  kNoBuffers,
  kNoAnswer,
  kBadRegistration,
};

struct Refusal {
  std::string_view source_name;
  std::string_view explanation;
  // The programs try again every second, and are missing until they get in.
  bool lasts = false;
};

// Indexed by RefusalCause. Traces store the names, so they never change.
inline constexpr std::array<Refusal, 6> kRefusals{{
    {"turned away: too many programs", "too many programs ran at once; trace fewer at a time", true},
    {"turned away: too many of one user", "one user ran too many programs at once; record as that user",
     true},
    {"turned away: no descriptors",
     "hvtrace had too few descriptors; raise the hard limit of `ulimit -n` for it", true},
    {"turned away: no buffers",
     "their buffers could not be made or passed on; raise their `ulimit -f`, `-v` or `-n`, or lower --buffer",
     true},
    {"turned away: no answer", "hvtrace did not answer them within a second; give it more CPU time"},
    {"turned away: bad registration",
     "their registration failed; the `detach` markers and hvtrace's warnings have the reason"},
}};

// Null for an ordinary source. A program cannot pass for such a source, since it has a pid.
inline const Refusal* refusal_of(const SourceInfo& source) {
  if (source.pid != kNoPid) return nullptr;
  for (const Refusal& refusal : kRefusals) {
    if (source.name == refusal.source_name) return &refusal;
  }
  return nullptr;
}

}  // namespace hvtrace
