// What a test needs of its machine. Use these in the test's own body, or in SetUp.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

#include "support/programs.hpp"

// Skips visibly, whatever the machine.
#define SKIP_UNLESS(condition, reason) \
  if (!(condition)) GTEST_SKIP() << (reason)

// For what CI is known to have: its absence is a skip, but in CI a failure.
#define NEEDS(condition, reason)                       \
  if (!(condition)) {                                  \
    ASSERT_EQ(std::getenv("CI"), nullptr) << (reason); \
    GTEST_SKIP() << (reason);                          \
  }

#define NEEDS_PROGRAM(program) \
  NEEDS(::hvtrace::test::installed(program), std::string(program) + " is not installed")

#define NEEDS_KERNEL() SKIP_UNLESS(::hvtrace::test::can_trace_kernel(), "tracing this kernel needs root")

#define NEEDS_SHARED(path) NEEDS(!::hvtrace::test::shared(path).empty(), "../shared/" path " is absent")
