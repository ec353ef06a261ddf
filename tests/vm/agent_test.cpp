// The agent as a process of its guest.
#include <gtest/gtest.h>

#include "vm/guests.hpp"

namespace hvtrace::test {
namespace {

TEST(AgentInGuest, GoesBeforeOtherWorkAndIsKilledLastUnlessSomebodyChoseOtherwise) {
  const TempFolder folder;
  const TestGuest guest(test_image(folder), {.kernel_arguments = "agent=none"});
  const auto niceness_after = [&](const std::string& command) {
    guest.start_agent(command);
    return std::stoi(guest.shell("cut -d' ' -f19 /proc/$(cat /tmp/agent)/stat").output);
  };
  EXPECT_EQ(niceness_after("hvtrace-agent"), -15);
  EXPECT_EQ(guest.shell("cat /proc/$(cat /tmp/agent)/oom_score_adj").output, "-1000\n");
  EXPECT_EQ(niceness_after("sh -c 'renice 3 $$ && echo 5 >/proc/$$/oom_score_adj && exec hvtrace-agent'"), 3);
  EXPECT_EQ(guest.shell("cat /proc/$(cat /tmp/agent)/oom_score_adj").output, "5\n");
}

}  // namespace
}  // namespace hvtrace::test
