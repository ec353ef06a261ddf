// Filters, exports, agg, report and the reader, on one small trace whose answers are known.
#include <hvtrace/reader.hpp>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "browser.hpp"
#include "demo/qemu_guest.hpp"
#include "file/trace_file.hpp"
#include "file/trace_writer.hpp"
#include "record/batch_builder.hpp"
#include "scratch.hpp"

namespace hvtrace::test {
namespace {

std::string line(int micros, const std::string& name, const std::string& rest) {
  return "{\"ts\":" + std::to_string(micros * 1000) + ",\"name\":\"" + name + "\"," + rest + "}\n";
}
std::string switch_to(int micros, const std::string& machine, int from, const std::string& state, int to,
                      const std::string& name) {
  return line(micros, "sched:sched_switch",
              R"("machine":")" + machine + R"(","source":"kernel","cpu":0,"tid":)" + std::to_string(from) +
                  R"(,"args":{"prev_state":")" + state + R"(","next_pid":)" + std::to_string(to) +
                  R"(,"next_comm":")" + name + "\"}");
}

// A request of 100 µs in the guest `web`: 10 in the hypervisor, 30 preempted by a process of the guest `db`,
// and 20 asleep, of which 15 are for a GPU. Host threads 10 and 20 are their vCPUs.
class Analysis : public Scratch {
 protected:
  void SetUp() override {
    put("a", switch_to(0, "host", 0, "R", 10, "qemu") +
                 switch_to(0, "db", 0, "R", 7, "<script>document.title='x'</script>") +
                 line(1, "kvm:kvm_entry", kvm) + switch_to(2, "web", 0, "R", 5, "app") +
                 line(10, "app:request", app + R"("begin","flow":1,"args":{"id":1})") +
                 line(20, "kvm:kvm_exit", kvm + R"(,"args":{"exit_reason":30})") +
                 switch_to(25, "host", 10, "R", 20, "qemu") + switch_to(55, "host", 20, "S", 10, "qemu") +
                 line(60, "kvm:kvm_entry", kvm) + switch_to(70, "web", 5, "S", 0, "idle") +
                 line(72,
                      R"(=gpu:\"\u001b)"
                      "\xff<b>",
                      R"("source":"gpu","lane":"q","dur":15000,"flow":1)") +
                 switch_to(90, "web", 0, "R", 5, "app") + line(110, "app:request", app + R"("end")") +
                 line(111, "app:request", app + R"("begin","args":{"id":2})") +
                 line(113, "app:request", app + R"("end")") +
                 line(120, "kvm:kvm_exit", kvm + R"(,"args":{"exit_reason":12})"));
    convert();
  }

  // From the lines in `a` to t.hvt, and to v.hvt, which also knows the vCPUs.
  void convert() {
    merge("--input a");
    TraceFile merged(folder / "t.hvt");
    TraceWriter writer{OutputFile(folder / "v.hvt")};
    struct Mapper final : Consumer {
      explicit Mapper(Sink& sink) : next(sink) {}
      void define(const Definition& definition) override {
        next.define(definition);
        const auto* machine = std::get_if<MachineInfo>(&definition);
        if (machine != nullptr && machine->id != kHostMachine)
          next.define(VcpuInfo{machine->id, 0, Tid{machine->name == "web" ? 10 : 20}});
      }
      void consume(std::span<const Event> events) override { next.write(events); }
      void consume_side(std::span<const Event> events) override { next.write_side(events); }
      void finish() override { next.finish(); }
      BatchBuilder next;
    } mapper(writer);
    merged.replay(mapper);
  }

  size_t count_where(const std::string& condition) {
    return split(output("hvtrace dump t.hvt --where '" + condition + "'"), "\n").size();
  }
  nlohmann::json json_of(const std::string& command) {
    return nlohmann::json::parse(output("hvtrace " + command + " --json"));
  }

  const std::string kvm = R"("source":"kernel","cpu":0,"tid":10)";
  const std::string app = R"("machine":"web","source":"app","pid":5,"tid":5,"kind":)";
};

TEST_F(Analysis, WhereKeepsSlicesWholeAndPointsAtErrors) {
  EXPECT_EQ(count_where("dur > 50us"), 2U);
  EXPECT_EQ(count_where("args.id == 2"), 2U);
  EXPECT_EQ(count_where("kind == \"end\""), 2U);
  EXPECT_EQ(count_where("args.prev_state == \"S\" && !(machine ~ \"w*\")"), 1U);
  EXPECT_EQ(count_where("args.exit_reason != 2 + 5 * 2"), 1U);
  EXPECT_THAT(refusal("hvtrace dump t.hvt --where 'dur > 5 && nmae == 1'"), HasSubstr("column 12"));
  output("hvtrace export t.hvt -o u.hvt --where 'dur > 50us'");
  EXPECT_EQ(Trace(folder / "u.hvt").inconsistencies(), "");
}

TEST_F(Analysis, ACutKeepsOpenSlicesAndRunningThreads) {
  output("hvtrace export t.hvt -o u.hvt --from 80us --to 85us");
  const Trace cut(folder / "u.hvt");
  EXPECT_EQ(cut.find("app:request").at(0).time, 10us);
  EXPECT_EQ(cut.find("web/sched:*").at(0).time, 70us);
}

TEST_F(Analysis, AggComputesOverPairs) {
  EXPECT_THAT(
      output("hvtrace agg t.hvt 'count(),sum(dur),min(dur),avg(id),stddev(dur),p99(dur)' -e 'app:*' --by "
             "machine --json"),
      HasSubstr(
          R"j({"machine":"web","count()":2,"sum(dur)":102000,"min(dur)":2000,"avg(id)":1.5,"stddev(dur)":49000,"p99(dur)":100000})j"));
  const std::string histograms =
      output("hvtrace agg t.hvt 'hist(dur),lhist(dur,0,9us,3us),llhist(dur)' -e 'app:*' --json");
  for (const char* bucket :
       {R"(1024,"to":2048,"count":1)", R"(9000,"to":null,"count":1)", R"(2000,"to":3000,"count":1)"}) {
    EXPECT_THAT(histograms, HasSubstr(bucket));
  }
  EXPECT_THAT(refusal("hvtrace agg t.hvt 'sum(idd)'"), HasSubstr("did you mean 'id'"));
}

TEST_F(Analysis, ReportSplitsASliceAndBlamesAnotherGuestsProcess) {
  const std::string json = output("hvtrace report v.hvt --json");
  EXPECT_THAT(
      json,
      HasSubstr(
          R"("running_ns":40000,"waiting_ns":5000,"preempted_ns":30000,"hypervisor_ns":10000,"device_ns":15000)"));
  EXPECT_THAT(json, HasSubstr(R"("pid":7,"on":"db","machine":"web","vcpu":0,"stolen_ns":30000)"));
  EXPECT_THAT(json, HasSubstr(R"("reason":"30","count":1,"total_ns":10000)"));
  EXPECT_THAT(json, HasSubstr(R"("delay_p50_ns":62000)"));
}

TEST_F(Analysis, ReportLeadsWithTheVerdictAndBlamesNoBystander) {
  // The vCPU is preempted for most of the trace, but only once the request is over.
  put("a", switch_to(0, "host", 0, "R", 10, "qemu") + switch_to(1, "web", 0, "R", 5, "app") +
               line(10, "app:request", app + R"("begin")") + line(30, "app:request", app + R"("end")") +
               switch_to(40, "host", 10, "R", 99, "bystander") + switch_to(190, "host", 99, "S", 10, "qemu") +
               switch_to(195, "web", 5, "S", 0, "idle") + switch_to(200, "host", 10, "S", 0, "idle"));
  convert();
  const nlohmann::json report = json_of("report v.hvt");
  EXPECT_EQ(report["findings"][0], json_of("why v.hvt")["verdict"]);
  EXPECT_EQ(report["preempted_by"][0]["name"], "bystander");
  EXPECT_THAT(report["findings"].dump(), testing::Not(HasSubstr("bystander")));
  EXPECT_THAT(report["findings"].dump(),
              HasSubstr("web vCPU 0 spent 75% of its time waiting for a host CPU."));
  // A part with no slices is about the vCPU.
  EXPECT_THAT(json_of("report v.hvt --from 35us")["findings"][0], HasSubstr("bystander"));
}

TEST_F(Analysis, ReportKeepsBlockedAndPausedTimeInsideTheOldColumns) {
  const std::string fact = R"("source":"facts","args":{"vm":"web"})";
  put("a", switch_to(0, "host", 0, "R", 10, "qemu") + line(0, "kvm:kvm_entry", kvm) +
               switch_to(1, "web", 0, "R", 5, "app") +
               line(10, "kvm:kvm_exit", kvm + R"(,"args":{"exit_reason":48})") +
               switch_to(15, "host", 10, "D", 0, "idle") + switch_to(45, "host", 0, "R", 10, "qemu") +
               line(45, "kvm:kvm_entry", kvm) +
               line(50, "kvm:kvm_exit", kvm + R"(,"args":{"exit_reason":1})") +
               switch_to(55, "host", 10, "S", 0, "idle") + line(55, "vm:pause", fact) +
               line(100, "vm:resume", fact) + switch_to(100, "host", 0, "R", 10, "qemu"));
  convert();
  EXPECT_THAT(output("hvtrace report v.hvt --json"),
              HasSubstr(R"("guest_ns":15000,"hypervisor_ns":40000,"preempted_ns":0,"idle_ns":45000,)"
                        R"("preempted_percent":0,"blocked_ns":30000,"throttled_ns":0,"paused_ns":45000)"));
  const std::string text = output("hvtrace report v.hvt");
  EXPECT_THAT(text, HasSubstr("30% of its time blocked in the host, 45% paused."));
  EXPECT_THAT(text, HasSubstr("idle: paused"));
  EXPECT_THAT(text, testing::Not(HasSubstr("quota")));
}

TEST_F(Analysis, ReportTakesAWindowAndLeavesOutWhatIsEmpty) {
  const nlohmann::json part = json_of("report v.hvt --from 111us --to 115us");
  EXPECT_EQ(part["length_ns"], 4000);
  ASSERT_EQ(part["slices"].size(), 1U);
  EXPECT_EQ(part["slices"][0]["start_ns"], 111'000);
  EXPECT_EQ(part["queues"], nlohmann::json::array());
  for (const std::string form : {"", " --html -"}) {
    EXPECT_THAT(output("hvtrace report v.hvt" + form), HasSubstr("Device queues"));
    const std::string shown = output("hvtrace report v.hvt --from 111us --to 115us" + form);
    EXPECT_THAT(shown, HasSubstr("From 111 µs to 115 µs of the trace."));
    EXPECT_THAT(shown, testing::Not(HasSubstr("Device queues")));
  }
  EXPECT_THAT(refusal("hvtrace report v.hvt --from 2s --to 1s"), HasSubstr("swap them"));
  EXPECT_THAT(shell("hvtrace report v.hvt --from 2s").errors, HasSubstr("past the end"));
}

TEST_F(Analysis, ReportMakesSlicesOfEvents) {
  const nlohmann::json report = json_of("report v.hvt --slice 'out=event:kvm:kvm_exit..kvm:kvm_entry'");
  const nlohmann::json& slice = report["slices"][1];
  EXPECT_EQ(slice["name"], "slice:out");
  EXPECT_EQ(slice["dur_ns"], 40'000);
  EXPECT_EQ(slice["running_ns"], 10'000);
  EXPECT_EQ(slice["preempted_ns"], 30'000);
}

TEST_F(Analysis, HostileNamesStayTextInThePage) {
  NEEDS_PROGRAM("chromium");
  output("hvtrace report v.hvt --html r.html");
  const std::string page = load_in_browser(folder / "r.html").output;
  EXPECT_THAT(page, HasSubstr(">&lt;script&gt;document.title='x'&lt;/script&gt;</td>"));
  EXPECT_THAT(page, HasSubstr("&lt;b&gt;</td>"));
  EXPECT_THAT(page, HasSubstr("<title>v.hvt"));
  EXPECT_THAT(page, HasSubstr("<svg"));

  put("a", switch_to(0, "host", 0, "R", 10, "qemu") + switch_to(10, "host", 10, "R", 99, "<script>") +
               switch_to(90, "host", 99, "S", 10, "qemu") + switch_to(91, "web", 0, "R", 5, "app"));
  convert();
  output("hvtrace report v.hvt --html r.html");
  EXPECT_THAT(load_in_browser(folder / "r.html").output, HasSubstr("<li>A busy host: &lt;script&gt;"));
}

TEST_F(Analysis, TextExportsAreValidAndHaveNoFormulas) {
  const std::string text =
      output("hvtrace export t.hvt -o u.csv -o u.json -o u.txt && cat u.csv u.json u.txt");
  EXPECT_EQ(text, valid_utf8(text));
  EXPECT_EQ(text.find('\x1b'), std::string::npos);
  EXPECT_THAT(text, HasSubstr(",\"'=gpu:"));
}

TEST_F(Analysis, PerfettoReadsJsonAndFxt) {
  NEEDS_SHARED("tools/perfetto-query");
  NEEDS_PROGRAM("node");
  // 16 records, of which 2 are ends; one flow; no errors.
  for (const std::string file : {"u.json", "u.fxt"}) {
    output("hvtrace export t.hvt -o " + file);
    EXPECT_THAT(output("$QUERY " + file +
                       " \"select count(*), (select count(*) from flow), (select count(*) from stats "
                       "where value > 0 and severity in ('error', 'data_loss')) from slice\""),
                HasSubstr("14\t1\t0"));
  }
}

TEST_F(Analysis, BabeltraceAndMergeReadCtf) {
  NEEDS_PROGRAM("babeltrace2");
  EXPECT_EQ(output("hvtrace export t.hvt -o u.ctf && babeltrace2 u.ctf | wc -l"), "16\n");
  EXPECT_EQ(merge("--input u.ctf").find("web/app:request", EventKind::kEnd).at(0).time, 110us);
}

TEST_F(Analysis, TheReaderIteratesATrace) {
  std::vector<Nanos> lengths;
  for (const hvtrace::Record& record : Reader(folder / "t.hvt")) {
    if (record.name == "app:request" && record.dur) lengths.push_back(*record.dur);
  }
  EXPECT_THAT(lengths, testing::ElementsAre(100us, 2us));
  EXPECT_EQ(std::get<int64_t>(Reader(folder / "t.hvt", {.from = 111us}).next()->find("id")->value), 2);
  EXPECT_THROW(Reader(folder / "a"), std::runtime_error);
}

TEST_F(Scratch, AggRunsLive) {
  NEEDS_KERNEL();
  EXPECT_THAT(output("hvtrace agg --live 'count()' -e sched:sched_process_exec --by filename -- /bin/true"),
              HasSubstr("/bin/true"));
}

TEST_F(Scratch, ReportNamesAPlantedHogAndAgreesWithTheScheduler) {
  NEEDS_KERNEL();
  NEEDS_PROGRAM("qemu-system-x86_64");
  SKIP_UNLESS(::access("/proc/self/schedstat", R_OK) == 0, "this kernel keeps no scheduler statistics");
  SKIP_UNLESS(shell("chrt -f 1 true").status == 0, "real-time priority is not allowed here");
  QemuGuest guest(GuestImage(folder / "image", {}), {});
  // The vCPU outranks all else on a busy machine, and the hog outranks the vCPU. It starts once the vCPU
  // has moved to its CPU.
  put("plant", "qemu=" + std::to_string(raw(guest.process().pid())) + R"sh(
      task=$(dirname $(grep -l '^CPU 0/' /proc/$qemu/task/*/comm))
      vcpu=${task##*/}
      cp /bin/sh hog && taskset -pc 0 $vcpu >/dev/null && renice -n -20 -p $vcpu >/dev/null || exit 1
      until awk '{ exit $(NF - 13) != 0 }' $task/stat; do sleep 0.1; done
      read ran before rest <$task/schedstat
      timeout 2 taskset -c 0 chrt -f 1 ./hog -c 'while :; do :; done'
      sleep 0.1
      read ran after rest <$task/schedstat
      echo $((after - before)))sh");
  const double waited =
      std::stod(output("hvtrace record -o t.hvt --vm vm=unix:" + guest.agent_socket() + " -- sh plant"));
  const std::string json = output("hvtrace report t.hvt --json");
  ASSERT_THAT(nlohmann::json::parse(json)["findings"][0], testing::StartsWith("A busy host: hog"));
  const double stolen = std::stod(json.substr(json.find("\"stolen_ns\":") + 12));
  std::printf("the hog took %.0f ns; the scheduler counts %.0f ns of waiting\n", stolen, waited);
  EXPECT_NEAR(stolen, waited, waited / 10);
}

}  // namespace
}  // namespace hvtrace::test
