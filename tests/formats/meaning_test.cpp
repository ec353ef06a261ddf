// Slices, counters and guests that are found in other tracers' plain events.
#include <nlohmann/json.hpp>
#include <random>

#include "formats/fixture.hpp"
#include "formats/samples.hpp"

namespace hvtrace::test {
namespace {

using Meaning = Formats;

std::string ftrace_line(int tid, Nanos time, const std::string& text) {
  return "  app-" + std::to_string(tid) + " [000] " + std::to_string(time / 1s) + "." +
         std::to_string((time % 1s + 1s).count()).substr(1) + ": " + text + "\n";
}

TEST_F(Meaning, TraceMarkersBecomeSlicesAndCounters) {
  std::string text;
  for (Nanos time = 1s; const char* marker : {"B|70|draw", "B|70|text|with bar", "E|70", "C|70|frames|3",
                                              "S|70|load|9", "E", "F|70|load|9", "plain words"})
    text += ftrace_line(71, time += 1ms, std::string("tracing_mark_write: ") + marker);
  const Trace trace = import_text(text);
  EXPECT_EQ(trace.find("ftrace:print").size(), 8U);
  EXPECT_EQ(trace.find("atrace:frames", EventKind::kCounter).at(0).numbers.at("value"), 3);
  EXPECT_EQ(trace.find("atrace:load").at(0).duration, 2ms);
  EXPECT_THAT(times_of(trace.find("atrace:draw")), ElementsAre(1001ms, 1006ms));
  EXPECT_THAT(times_of(trace.find("atrace:text*")), ElementsAre(1002ms, 1003ms));

  NEEDS_PERFETTO();
  output("hvtrace export t.hvt -o a.pftrace");
  EXPECT_EQ(ask("a.pftrace", "select name, dur from slice order by ts"),
            "draw\t5000000\ntext|with bar\t1000000\nload\t2000000\n");
}

TEST_F(Meaning, ZephyrsSwitchesAndInterruptsBecomeSlices) {
  const Trace trace = import(beside_tests("cases/ctf-cut"));
  std::vector<Nanos> switches;
  for (const Record& record : trace.find("thread_switched_in")) {
    if (record.texts.at("name") == "work1") switches.push_back(record.time);
  }
  ASSERT_FALSE(switches.empty());
  EXPECT_EQ(times_of(trace.find("thread:work1", EventKind::kBegin)), switches);
  EXPECT_EQ(times_of(trace.find("irq:isr", EventKind::kBegin)), times_of(trace.find("isr_enter")));
  EXPECT_EQ(times_of(trace.find("irq:isr", EventKind::kEnd)), times_of(trace.find("isr_exit")));
}

TEST_F(Meaning, SlicesAreMadeOfImportedEvents) {
  const std::string slice = "--slice 'closing=event:sys_enter_close..sys_exit_close'";
  EXPECT_THAT(times_of(import_text(kFtraceText, slice).find("slice:closing")),
              ElementsAre(100s + 500us, 100s + 600us));
  import("input");
  const auto report = nlohmann::json::parse(output("hvtrace report t.hvt --json " + slice));
  EXPECT_THAT(report.at("slices").dump(), HasSubstr("slice:closing"));
}

// The guest's wall clock is 0.3 s ahead and 40 ppm fast. Each of its events happens while its vCPU runs.
TEST_F(Meaning, AGuestWithNoTimeShiftIsPlacedByWhenItsVcpuRan) {
  constexpr Nanos kStart = 1'700'000'000s;
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto up_to = [&](int micros) { return 1us + static_cast<int>(random() % 1000) * micros * 1ns; };
  std::string host;
  std::string guest;
  std::vector<Nanos> truth;
  for (Nanos now = kStart; now < kStart + 2s;) {
    host += ftrace_line(500, now += up_to(4000), "kvm_entry: vcpu 0, rip 0x1");
    for (int event = 0; event < 3; ++event) {
      truth.push_back(now += up_to(100));
      guest += ftrace_line(9, now + 300ms + (now - kStart) / 25'000, "softirq_entry: vec=1 [action=TIMER]");
    }
    host += ftrace_line(500, now += up_to(20), "kvm_exit: vcpu 0 reason HLT rip 0x2");
  }
  put("host", host);
  put("guest", guest);
  const Trace trace = import("host -i guest --machine vm --guest-of 500");
  EXPECT_EQ(trace.status("vm/kernel").clock_method, "vCPU run time");
  const std::vector<Record> placed = trace.find("vm/irq:softirq_entry");
  ASSERT_EQ(placed.size(), truth.size());
  for (size_t i = 0; i < placed.size(); ++i) {
    ASSERT_LE(std::chrono::abs(placed[i].time - truth[i]), placed[i].error) << i;
    ASSERT_LT(placed[i].error, 1ms) << i
                                    << ": evidence comes every 200 ms, and 750 ppm of drift is allowed for";
  }

  // Another machine's events fit into no vCPU's runs, and that is told.
  guest.clear();
  for (Nanos now = kStart; now < kStart + 2s;)
    guest += ftrace_line(9, now += up_to(2000), "softirq_entry: vec=1 [action=TIMER]");
  put("stranger", guest);
  EXPECT_EQ(import("host -i stranger --machine vm --guest-of 500").status("vm/kernel").clock_method,
            "wall clock");
  EXPECT_THAT(said, HasSubstr("fit no one place"));
}

}  // namespace
}  // namespace hvtrace::test
