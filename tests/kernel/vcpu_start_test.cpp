#include <gtest/gtest.h>

#include "engine/absolute_clock_sink.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {
namespace {

TEST(AVcpusStart, MovesToTheAbsoluteClock) {
  SleepMap sleeps;
  sleeps.observe(100s, 30s, 0ns);
  Trace trace;
  AbsoluteClockSink sink(sleeps, trace);
  BatchBuilder out(sink);
  out.define(MachineInfo{kHostMachine, "host"});
  out.define(VcpuInfo{.thread = Tid{7}});
  out.define(VcpuInfo{.thread = Tid{8}, .from = 90s});
  out.send();
  out.reach(100s);
  ASSERT_EQ(trace.catalog.vcpus().size(), 2U);
  EXPECT_EQ(trace.catalog.vcpus()[0].from, -kNever);
  EXPECT_EQ(trace.catalog.vcpus()[1].from, 60s);
}

}  // namespace
}  // namespace hvtrace::test
