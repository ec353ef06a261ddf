// The metrics of made-up streams, whose truth is known.
#include "file/trace_file.hpp"
#include "fleet/fixture.hpp"
#include "fleet/series.hpp"
#include "metrics/vm_metrics.hpp"
#include "support/service.hpp"
#include "support/simulated_guests.hpp"

namespace hvtrace::test {
namespace {

class Metrics : public FleetScratch {
 protected:
  void SetUp() override { NEEDS_TOOL(kPromtool); }
  void expect_accepted(const std::string& text) {
    put("checked.prom", text);
    output(tool(kPromtool) + " check metrics <checked.prom");
  }
};

TEST_F(Metrics, CountWhatTheReportDoes) {
  Story story(folder / "t.hvt", {.bound = 30us});
  for (const auto& [episode, length] : {std::pair("host_hog", 40ms),
                                        {"vm_hog", 70ms},
                                        {"quota", 20ms},
                                        {"slow_exit", 9ms},
                                        {"disk_limit", 200ms},
                                        {"busy_disk", 4ms}})
    story.add_query(episode, length);
  story.stage.record({Stage::kWeb, 1}, Stage::kLost, {7, "buffer full"});
  story.finish();
  metrics::VmMetrics counters;
  TraceFile(folder / "t.hvt").replay(counters);
  metrics::Exposition out;
  counters.expose(out);
  expect_accepted(out.text());

  const std::map<std::string, double> series = series_in(out.text());
  const Json report = json_of("hvtrace report t.hvt --json");
  const auto seconds = [&](const char* key) { return report["vcpus"][0][key].get<double>() / 1e9; };
  const auto in_state = [&](const std::string& state) {
    return series.at(R"(hvtrace_vcpu_seconds_total{vm="db",vcpu="0",state=")" + state + "\"}");
  };
  EXPECT_DOUBLE_EQ(in_state("guest"), seconds("guest_ns"));
  EXPECT_DOUBLE_EQ(in_state("idle"), seconds("idle_ns"));
  EXPECT_DOUBLE_EQ(in_state("throttled"), seconds("throttled_ns"));
  EXPECT_NEAR(in_state("throttled"), 0.020, 1e-4);
  EXPECT_NEAR(in_state("preempted"), 0.110, 1e-4);
  EXPECT_NEAR(series.at(R"(hvtrace_vcpu_taken_seconds_total{vm="db",kind="process",thief="burner"})"), 0.040,
              1e-4);
  EXPECT_NEAR(series.at(R"(hvtrace_vcpu_taken_seconds_total{vm="db",kind="vm",thief="web"})"), 0.070, 1e-4);
  EXPECT_EQ(series.at(R"(hvtrace_vcpu_exits_total{vm="db",reason="EXTERNAL_INTERRUPT"})"), 3);
  EXPECT_NEAR(series.at(R"(hvtrace_vcpu_exit_seconds_total{vm="db",reason="MSR_WRITE"})"), 0.009, 1e-4);
  EXPECT_EQ(series.at(R"(hvtrace_disk_request_seconds_bucket{vm="db",side="guest",le="0.1"})"), 1);
  EXPECT_EQ(series.at(R"(hvtrace_disk_request_seconds_bucket{vm="db",side="guest",le="0.25"})"), 2);
  // Eight requests of a program of the host were ahead of it.
  EXPECT_EQ(series.at(R"(hvtrace_disk_request_seconds_count{vm="db",side="host"})"), 1);
  EXPECT_NEAR(series.at(R"(hvtrace_disk_request_seconds_sum{vm="db",side="host"})"), 0.004, 1e-4);
  EXPECT_EQ(series.at(R"(hvtrace_clock_bound_seconds{vm="db"})"), 30e-6);
  EXPECT_EQ(series.at(R"(hvtrace_lost_records_total{machine="web"})"), 7);
}

TEST_F(Metrics, AnyNameStaysOneLabel) {
  constexpr metrics::Family kFamily{"names_total", "counter", "Names."};
  const std::string long_name(5000, 'x');
  metrics::Exposition out;
  for (const std::string& name : Words{"a\"} 1\nevil{b=\"", "back\\", "\xff", "\xfe", std::string(1, '\0'),
                                       "", long_name, long_name + "y"})
    out.count(kFamily, {{"name", name}}, 1);
  expect_accepted(out.text());
  const std::map<std::string, double> series = series_in(out.text());
  EXPECT_EQ(series.size(), 7U);
  EXPECT_EQ(series.at("names_total{name=\"\uFFFD\"}"), 2);
  EXPECT_EQ(series.at(R"(names_total{name="back\\"})"), 1);
  EXPECT_LT(out.text().size(), 1000U);
}

TEST(ThiefSeries, StayFewNeverFallAndMakeRoomForAHog) {
  metrics::ThiefSeries thieves;
  std::mt19937 random(1);
  std::map<metrics::ThiefSeries::Key, Nanos> before;
  for (int period = 0; period < 200; ++period) {
    for (int turn = 0; turn < 100; ++turn)
      thieves.add({"process", std::to_string(random() % 500)}, Nanos{random() % 1'000'000});
    if (period >= 100) thieves.add({"vm", "hog"}, 1s);
    thieves.settle();
    ASSERT_EQ(thieves.series().size(), metrics::ThiefSeries::kMostSeries);
    std::map<metrics::ThiefSeries::Key, Nanos> now;
    for (const auto& [key, series] : thieves.series()) ASSERT_GE(now[key] = series.total, before[key]);
    before = now;
  }
  EXPECT_EQ((before[{"vm", "hog"}]), 100s);
  EXPECT_GT(thieves.rest(), 5s);
}

TEST_F(Metrics, TheRulesFireForWhatTheyName) {
  output(tool(kPromtool) + " check rules " + in_checkout("fleet/alerts.yml"));
  output(tool(kPromtool) + " test rules " + in_checkout("tests/fleet/alerts_test.yml"));
}

TEST_F(Metrics, TheServiceKeepsItsFileWhileItRunsAndShowsItsSessions) {
  NEEDS_KERNEL();
  const std::string path = folder / "hvtrace.prom";
  const SimulatedGuests guests({{"sim"}});
  Service service(Words{"--metrics", path, "--metrics-every", "1s"} + guests.options());
  const auto value_of = [&](const std::string& name) {
    return series_in(read_file(path).value_or(""))[name];
  };
  ASSERT_EQ(service.hvtrace({"start", "ring", "--no-kernel", "--buffer", "4KiB"}).status, 0);
  ASSERT_EQ(run({built("tests/traced-app"), "count", "100000"}, service.environment()).status, 0);
  EXPECT_TRUE(eventually([&] { return value_of(R"(hvtrace_session_records_total{session="ring"})") > 0; }));
  EXPECT_TRUE(eventually([&] { return value_of(R"(hvtrace_vm_state{vm="sim",state="recording"})") == 1; }));
  EXPECT_EQ(value_of(R"(hvtrace_sessions{state="running"})"), 1);
  EXPECT_GT(value_of("hvtrace_resident_memory_bytes"), 1e6);
  expect_accepted(read_file(path).value_or(""));
  EXPECT_EQ(output("stat -c %a hvtrace.prom"), "644\n");

  // The session has none of the events that only the metrics asked for.
  ASSERT_EQ(service.hvtrace({"snapshot", "ring", "-o", "ring.hvt"}).status, 0);
  const Trace ring(service.folder() / "ring.hvt");
  EXPECT_THAT(ring.find("sched:*"), IsEmpty());
  EXPECT_THAT(ring.find("hvtrace:stalled"), IsEmpty());
  EXPECT_THAT(ring.find("sim/sim:tick"), Not(IsEmpty()));
  ASSERT_EQ(service.hvtrace({"stop", "--remove", "ring"}).status, 0);
  EXPECT_EQ(service.end(), 0) << service.program().output();
  EXPECT_THAT(list_folder(folder.path()), ElementsAre("checked.prom"));
}

TEST_F(Metrics, AFileThatCannotServeIsRefusedAtOnce) {
  const std::string serve = "HVTRACE_SERVICE=$PWD/run hvtrace serve ";
  EXPECT_THAT(refusal(serve + "--metrics none/m.prom"), HasSubstr("cannot write 'none/m.prom'"));
  EXPECT_THAT(refusal(serve + "--metrics m.txt"), HasSubstr("end its name with .prom"));
  EXPECT_THAT(refusal(serve + "--metrics-every 5s"), HasSubstr("add --metrics FILE"));
  EXPECT_THAT(refusal(serve + "--metrics m.prom --metrics-every 1ms"), HasSubstr("give 1s to 1min"));
}

using AggEvery = FleetScratch;

TEST_F(AggEvery, PrintsEachPeriodWhileItRuns) {
  Background agg(
      {built("bin/hvtrace"), "agg", "--live", "count()", "-e", "app:tick", "--no-kernel", "--every", "200ms",
       "--json", "--", "sh", "-c",
       built("tests/traced-app") + " steady 500; until [ -e " + folder / "seen" + " ]; do sleep 0.05; done"});
  const auto ticks = [&] {
    int64_t sum = 0;
    int64_t reached = 0;
    const std::string printed = agg.output();
    for (const std::string_view line :
         split(std::string_view(printed).substr(0, printed.rfind('\n') + 1), "\n")) {
      if (!line.starts_with('{')) continue;
      const Json period = Json::parse(line);
      EXPECT_EQ(period["from_ns"], std::exchange(reached, period["to_ns"]));
      EXPECT_LE(period["groups"][0]["count()"], 200);
      sum += period["groups"][0]["count()"].get<int64_t>();
    }
    return sum;
  };
  EXPECT_TRUE(eventually([&] { return ticks() == 500; })) << agg.output();
  put("seen", "");
  EXPECT_EQ(agg.process().wait(60s), 0) << agg.output();
  EXPECT_EQ(ticks(), 500);
}

TEST_F(AggEvery, EndsWhenItsReaderHasGone) {
  EXPECT_THAT(output("hvtrace agg --live 'count()' --no-kernel --every 100ms | head -1"),
              testing::StartsWith("== 0.000 s to 0.100 s"));
}

TEST_F(AggEvery, CutsAFileTooAndCountsASliceWhereItEnds) {
  tell("t.hvt", "host_hog", 250ms);
  EXPECT_EQ(
      output("hvtrace agg t.hvt 'count()' -e db:query --every 100ms | tr -s '\\n ' ' '"),
      "== 0.000 s to 0.100 s count() 20 == 0.100 s to 0.200 s count() 0 == 0.200 s to 0.299 s count() 21 ");
  EXPECT_THAT(refusal("hvtrace agg t.hvt 'count()' --every 0"), HasSubstr("too short"));
}

}  // namespace
}  // namespace hvtrace::test
