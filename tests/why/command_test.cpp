// `hvtrace why` as a user meets it.
#include <nlohmann/json.hpp>

#include "files/scratch.hpp"
#include "why/story.hpp"

namespace hvtrace::test {
namespace {

class WhyCommand : public Scratch {
 protected:
  void write(const std::string& name, const char* usual, const char* rare,
             std::string_view sql = "UPDATE secret") {
    Story story(folder / name, {});
    for (int i = 0; i < 40; ++i) {
      story.add_query(usual, 10ms, "SELECT");
      if (i % 20 == 10) story.add_query(rare, 200ms, sql);
    }
    story.finish();
  }
  nlohmann::json json_of(const std::string& options) {
    return nlohmann::json::parse(output("hvtrace why --json " + options));
  }
};

TEST_F(WhyCommand, TheTextLeadsWithTheVerdict) {
  write("t.hvt", "runs", "lock");
  EXPECT_EQ(output("hvtrace why t.hvt"), R"(Another thread, or its lock: holder 51 on db slept on a timer.
  ! --stack sched:sched_switch would show where the thread slept.

42 of db:query on db, 2026-03-04 10:32:07 UTC: p50 11.0 ms, p99 201 ms.
The 2 slowest took 200 ms longer than a typical one, on average:
  100%    200 ms  timer       holder 51 on db slept on a timer
A typical one:
  100%   11.0 ms  running     server 50 on db was running

The slowest: 201 ms at 123 ms, sql="UPDATE secret"
  db  server 50    waits for holder 51  200 ms
  db    holder 51  sleeps on a timer    200 ms
)");
}

TEST_F(WhyCommand, JsonHasItsKeysAndAPathThatTilesTheSlice) {
  write("t.hvt", "runs", "busy_disk");
  const nlohmann::json answer = json_of("t.hvt --slowest 3");
  EXPECT_EQ(answer["verdict"], "The disk: fio 301 kept sda of host busy.");
  EXPECT_TRUE(answer["caveats"].is_array());
  EXPECT_EQ(answer["slices"], 42);
  EXPECT_NEAR(answer["p50_ns"].get<double>(), 11e6, 1e4);
  EXPECT_NEAR(answer["p99_ns"].get<double>(), 201e6, 1e5);
  const nlohmann::json& cause = answer["causes"][0];
  EXPECT_EQ(cause["kind"], "disk");
  EXPECT_EQ(cause["machine"], "host");
  EXPECT_EQ(cause["via"].back(),
            (nlohmann::json{{"machine", "host"}, {"name", "worker"}, {"pid", 100}, {"tid", 102}}));
  EXPECT_NEAR(cause["time_ns"].get<double>(), 200e6, 1e5);
  EXPECT_GT(cause["share"], 0.99);
  EXPECT_EQ(answer["typical"][0]["kind"], "running");
  ASSERT_EQ(answer["slowest"].size(), 3U);
  const nlohmann::json& slice = answer["slowest"][0];
  EXPECT_EQ(slice["name"], "db:query");
  EXPECT_EQ(slice["machine"], "db");
  EXPECT_EQ(slice["tid"], 50);
  EXPECT_EQ(slice["args"]["sql"], "UPDATE secret");
  int64_t reached = slice["ts"];
  for (const nlohmann::json& step : slice["path"]) {
    for (const char* key : {"depth", "machine", "tid", "kind", "culprit"})
      EXPECT_TRUE(step.contains(key)) << key;
    EXPECT_EQ(step["ts"], reached);
    reached += step["dur"].get<int64_t>();
  }
  EXPECT_EQ(reached, slice["ts"].get<int64_t>() + slice["dur"].get<int64_t>());
}

TEST_F(WhyCommand, OptionsChooseTheSlices) {
  write("t.hvt", "guest_hog", "lock");
  EXPECT_EQ(json_of("t.hvt --where 'args.sql == \"SELECT\"'")["causes"][0]["kind"], "cpu_wait");
  EXPECT_EQ(json_of("t.hvt --where 'dur > 100ms'")["slices"], 2);
  EXPECT_EQ(json_of("t.hvt --to 100ms")["causes"][0]["kind"], "cpu_wait");
  EXPECT_EQ(json_of("t.hvt --of 'db/db:*' --from 400ms")["ranked"], 1);
  // From a waking in the guest to the same thread's next switch.
  const nlohmann::json made = json_of("t.hvt --slice 'db/turn=event:sched:sched_waking..sched:sched_switch'");
  EXPECT_EQ(made["subject"], "slice:turn on db");
}

TEST_F(WhyCommand, ASliceThatMissedItsEndIsNotTakenForASlowOne) {
  Story story(folder / "t.hvt", {});
  for (int i = 0; i < 10; ++i) {
    story.stage.record({Stage::kDb}, Stage::kLocalSend);
    story.stage.pass(i == 5 ? 1s : 1ms);
    if (i != 5) story.stage.record({Stage::kDb}, Stage::kPageReady);
  }
  story.finish();
  const nlohmann::json answer = json_of("t.hvt --slice 'db/job=event:net:netif_rx..kvm:kvm_async_pf_ready'");
  EXPECT_EQ(answer["slices"], 9);
  EXPECT_LT(answer["p99_ns"], 2'000'000);
  EXPECT_THAT(answer["caveats"].dump(), HasSubstr("1 of the slices never came to an end"));
}

TEST_F(WhyCommand, NoArgsKeepsArgumentsOutOfEveryOutput) {
  write("t.hvt", "runs", "lock");
  const std::string all = "hvtrace why t.hvt $0 --html p.html && hvtrace why t.hvt $0 --json && cat p.html";
  EXPECT_EQ(output("sh -c '" + all + "' --slowest=1 | grep -c secret"), "3\n");
  EXPECT_THAT(output("sh -c '" + all + "' --no-args"), testing::Not(HasSubstr("secret")));
}

TEST_F(WhyCommand, AGuestsTextCannotActOnATerminal) {
  write("t.hvt", "runs", "lock", "\x1b[2J\xc2\x9b\xff\n" + std::string(3000, 'x'));
  const std::string text = output("hvtrace why t.hvt");
  EXPECT_THAT(text, HasSubstr("sql=\"\\u001b[2J\\u009b\xef\xbf\xbd\\nxxx"));
  EXPECT_LT(text.size(), 1500U);
  EXPECT_THAT(output("hvtrace why t.hvt --json"), HasSubstr("\\u001b[2J\\u009b\\ufffd\\nxxx"));
}

TEST_F(WhyCommand, ABaselineShowsWhatChanged) {
  write("good.hvt", "runs", "lock");
  write("tail.hvt", "runs", "lock");
  {
    Story story(folder / "all.hvt", {});
    for (int i = 0; i < 40; ++i) {
      story.begin_query("SELECT");
      story.play(Story::episode("runs"), 11ms);
      story.play(Story::episode("vm_hog"), 2ms);
      if (i % 20 == 10) story.play(Story::episode("lock"), 200ms);
      story.end_query();
    }
    story.finish();
  }
  // By itself this trace blames the lock, which the good one has too.
  EXPECT_EQ(json_of("all.hvt")["causes"][0]["culprit"], "holder 51");
  const nlohmann::json changed = json_of("all.hvt --baseline good.hvt");
  EXPECT_EQ(changed["causes"][0]["culprit"], "VM web, running encoder");
  EXPECT_NEAR(changed["causes"][0]["time_ns"].get<double>(), 2e6, 1e5);
  EXPECT_EQ(json_of("tail.hvt --baseline good.hvt")["verdict"],
            "Nothing is much slower than in the baseline.");

  write("tail.hvt", "runs", "quota");
  write("good.hvt", "runs", "runs");
  EXPECT_EQ(json_of("tail.hvt --baseline good.hvt")["verdict"],
            "Nothing is much slower than in the baseline.");
  EXPECT_EQ(json_of("all.hvt --baseline good.hvt --thread server")["causes"][0]["culprit"], "holder 51");
}

TEST_F(WhyCommand, WrongQuestionsAreRefusedWithTheirCause) {
  write("t.hvt", "runs", "lock");
  put("page.html", "kept");
  put("text.hvt", "no trace");
  for (const auto& [options, message] : std::vector<std::pair<std::string, std::string>>{
           {"", "give a FILE, or say what to record"},
           {"missing.hvt --html page.html", "missing.hvt"},
           {"text.hvt --html page.html", "text.hvt"},
           {"t.hvt --html t.hvt", "is the input"},
           {"t.hvt --vm db1", "--vm is for recording"},
           {"t.hvt -- true", "a command is for recording"},
           {"t.hvt --of nothing", "the trace has db:query"},
           {"t.hvt --thread servr", "did you mean 'server'?"},
           {"t.hvt --thread 50", "give a guest's as MACHINE/TID"},
           {"t.hvt --thread server --of db:query", "leave one out"},
           {"t.hvt --slowest 0", "give 1 to 100"},
           {"t.hvt --from 2s --to 1s", "swap them"},
           {"t.hvt --from 1h", "past the end"},
           {"t.hvt --where 'dur >'", "column"},
           {"t.hvt --slice 'f=kprobe:schedule'", "give that --slice to `hvtrace record`"},
           {"t.hvt --json --html -", "both print"},
           {"-d 1s --baseline t.hvt -o t.hvt", "is the input"},
           {"-d 1s --rotate 1s", "why explains one file"}}) {
    EXPECT_THAT(refusal("hvtrace why " + options), HasSubstr(message)) << options;
  }
  EXPECT_EQ(output("cat page.html; ls"), "keptpage.html\nt.hvt\ntext.hvt\n");
}

TEST_F(WhyCommand, WithNoFileItRecordsFirstAndKeepsTheTrace) {
  SKIP_UNLESS(can_trace_kernel(), "the kernel cannot be traced");
  const nlohmann::json answer = json_of(
      "--standalone --slice 'nap=syscall:clock_nanosleep' --where 'comm == \"nap\"' -- "
      "$(cp /bin/sleep nap && echo ./nap) 0.5");
  EXPECT_EQ(answer["slices"], 1);
  EXPECT_EQ(answer["causes"][0]["kind"], "timer");
  EXPECT_THAT(answer["causes"][0]["culprit"].get<std::string>(), testing::StartsWith("nap "));
  EXPECT_THAT(output("hvtrace info why.hvt"), HasSubstr("kernel"));
}

}  // namespace
}  // namespace hvtrace::test
