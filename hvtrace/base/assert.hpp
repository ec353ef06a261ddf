// Checks for hvtrace's own bugs. Bad input is an Error or a count in the ledger, never an assertion.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace hvtrace {

[[noreturn, gnu::cold]] inline void assertion_failed(const char* condition, const char* function) {
  std::fprintf(stderr, "hvtrace: a bug: `%s` does not hold in %s\n", condition, function);
  std::abort();
}

}  // namespace hvtrace

// On in every build, so keep it out of code that runs for each record.
#define HVTRACE_ASSERT(condition)                    \
  (__builtin_expect(static_cast<bool>(condition), 1) \
       ? void()                                      \
       : ::hvtrace::assertion_failed(#condition, __PRETTY_FUNCTION__))
