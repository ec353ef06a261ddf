// What a test needs of its machine. Use these in the test's own body, or in SetUp.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

#include "support/programs.hpp"

// Skips visibly, whatever the machine.
#define SKIP_UNLESS(condition, reason) \
  if (!(condition)) GTEST_SKIP() << (reason)

// A missing package is a skip, but in CI a failure.
#define NEEDS_PROGRAM(program)                                                 \
  if (!::hvtrace::test::installed(program)) {                                  \
    ASSERT_EQ(std::getenv("CI"), nullptr) << (program) << " is not installed"; \
    GTEST_SKIP() << (program) << " is not installed";                          \
  }

#define NEEDS_KERNEL() SKIP_UNLESS(::hvtrace::test::can_trace_kernel(), "tracing this kernel needs root")

#define NEEDS_SHARED(path) SKIP_UNLESS(!::hvtrace::test::shared(path).empty(), "../shared is absent")
