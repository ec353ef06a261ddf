// Tasks, turns and workers on the event loop.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <semaphore>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/turns.hpp"
#include "base/worker.hpp"

namespace hvtrace {
namespace {

Task<> append_when(EventLoop& loop, const bool& go, std::string& log, char letter) {
  co_await loop.until([&] { return go; });
  log += letter;
}

Task<> append_in_turn(EventLoop& loop, Turns& turns, bool urgent, std::string& log, char letter) {
  const Turns::Turn turn = co_await turns.take(urgent);
  log += letter;
  co_await loop.sleep(1ms);
  log += letter;
}

Task<> fail_later(EventLoop& loop) {
  co_await loop.sleep(1ms);
  throw Error("it failed");
}

TEST(Tasks, GoOnBetweenCallbacksInTheOrderInWhichTheyWaited) {
  EventLoop loop;
  bool go = false;
  std::string log;
  const Task<> first = loop.spawn(append_when(loop, go, log, 'a'));
  Task<> cancelled = loop.spawn(append_when(loop, go, log, 'b'));
  const Task<> last = loop.spawn(append_when(loop, go, log, 'c'));
  loop.post([&] {
    go = true;
    cancelled = {};
    log += '-';
  });
  loop.run_until([&] { return !last.running(); });
  EXPECT_EQ(log, "-ac");
}

TEST(Tasks, AWaitSaysWhetherItsLimitPassed) {
  EventLoop loop;
  EXPECT_FALSE(loop.run(loop.until([] { return false; }, 1ms)));
  bool posted = false;
  loop.post([&] { posted = true; });
  EXPECT_TRUE(loop.run(loop.until([&] { return posted; }, 60s)));
}

TEST(Tasks, AnExceptionReachesWhoeverAwaitsOrElseTheLoop) {
  EventLoop loop;
  EXPECT_THROW(loop.run(loop.unless([] { return false; }, fail_later(loop))), Error);
  EXPECT_FALSE(loop.run(loop.unless([] { return true; }, fail_later(loop))));
  const Task<> spawned = loop.spawn(fail_later(loop));
  EXPECT_THROW(loop.run_until([] { return false; }, 60s), Error);
}

TEST(Tasks, RunningTheLoopFromACallbackIsABug) {
  const auto reenter = [] {
    EventLoop loop;
    loop.post([&] { loop.run_until([] { return true; }); });
    loop.run_until([] { return false; }, 1s);
  };
  EXPECT_DEATH(reenter(), "a bug");
}

TEST(Tasks, TakeTurnsWithTheUrgentFirstAndGiveThemUpWhenCancelled) {
  EventLoop loop;
  Turns turns(loop);
  std::string log;
  Task<> holder = loop.spawn(append_in_turn(loop, turns, false, log, 'a'));
  const Task<> patient = loop.spawn(append_in_turn(loop, turns, false, log, 'b'));
  Task<> withdrawn = loop.spawn(append_in_turn(loop, turns, true, log, 'c'));
  const Task<> urgent = loop.spawn(append_in_turn(loop, turns, true, log, 'd'));
  holder = {};
  withdrawn = {};
  loop.run_until([&] { return !patient.running(); }, 60s);
  EXPECT_EQ(log, "addbb");
}

TEST(Workers, LeaveTheLoopFreeWhileACallBlocks) {
  EventLoop loop;
  std::binary_semaphore released(0);
  Worker worker(loop);
  const EventLoop::Handle timer = loop.after(1ms, [&] { released.release(); });
  EXPECT_TRUE(loop.run(worker.run([&] { return released.try_acquire_for(60s); })));
  EXPECT_THROW(loop.run(worker.run([] { throw UsageError("wrong"); })), UsageError);
}

TEST(Workers, FinishCancelledCallsInOrderAndHandOverTheirMessages) {
  EventLoop loop;
  std::vector<std::string> said;
  const MessageTap tap([&](const std::string& text) { said.push_back(text); });
  {
    Worker worker(loop);
    static_cast<void>(worker.run([] { inform("first"); }));
    worker.post([] { warn("second"); });
  }
  EXPECT_THAT(said, testing::ElementsAre("first", "warning: second"));
}

}  // namespace
}  // namespace hvtrace
