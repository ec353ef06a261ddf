// The files in cases/ were made for this project, after faults that people reported in other tracers.
#include <nlohmann/json.hpp>

#include "formats/fixture.hpp"

namespace hvtrace::test {
namespace {

class Cases : public Formats {
 protected:
  void SetUp() override { output("cp -r " + beside_tests("cases") + "/. ."); }
};

TEST_F(Cases, SlicesThatStartTogetherNestOnOneTrackInEveryExport) {
  NEEDS_PERFETTO();
  for (const std::string file : {"a.pftrace", "a.json", "a.fxt"}) {
    output("hvtrace merge -i same-start.json -o " + file);
    EXPECT_EQ(
        ask(file,
            "select name, depth, (select count(distinct track_id) from slice) from slice order by depth"),
        "outer\t0\t1\nmiddle\t1\t1\nleaf\t2\t1\n")
        << file;
    output("hvtrace merge -i same-start-mixed.json -o " + file);
    EXPECT_EQ(ask(file, "select name, depth, dur from slice order by depth"),
              "parent\t0\t30000\nkid\t1\t5000\n")
        << file;
  }
}

TEST_F(Cases, CountersWithIdsAreSeriesOfTheirOwn) {
  const Trace trace = import("counter-ids.json");
  std::map<std::string, std::vector<int64_t>> series;
  for (const Record& record : trace.records) series[record.name].push_back(record.numbers.at("n"));
  EXPECT_EQ(series, (decltype(series){{"q[1]", {10, 11}}, {"q[2]", {99}}}));
}

TEST_F(Cases, ThreadsThatShareAnIdKeepTheirNamesAndThreadZeroItsSlice) {
  NEEDS_PERFETTO();
  output("hvtrace merge -i ids.json -o a.pftrace");
  EXPECT_EQ(
      ask("a.pftrace",
          "select s.name, ifnull(t.name, '-') from slice s left join thread_track k on k.id = s.track_id "
          "left join thread t using (utid) order by 1"),
      "in three\tthree-main\nin two\ttwo-main\non thread 0\t-\n");
}

TEST_F(Cases, OneBrokenEventInJsonCostsOnlyItself) {
  for (const char* file : {"bad-escape.json", "control-byte.json", "stray-quotes.json"}) {
    const Trace trace = import(file);
    EXPECT_THAT(times_of(trace.records), ElementsAre(10us, 30us, 40us, 50us, 60us)) << file;
    EXPECT_EQ(malformed_in(trace), 1U) << file;
    EXPECT_THAT(said, HasSubstr("line 3"));
  }
}

TEST_F(Cases, ACtfStreamThatIsCutPaddedOrJoinedLateKeepsItsEvents) {
  EXPECT_EQ(import("ctf-cut").status("host/ctf-cut").ledger.written, 99U);
  EXPECT_THAT(said, HasSubstr("cut or damaged"));
  EXPECT_EQ(import("ctf-zero-padded").records.size(), 20U);
  EXPECT_THAT(said, Not(HasSubstr("warning")));
  EXPECT_EQ(import("ctf-starts-mid-record").status("host/ctf-starts-mid-record").ledger.written, 99U);
  EXPECT_THAT(said, HasSubstr("22 bytes were skipped"));
  EXPECT_THAT(said, Not(HasSubstr("0x")));
}

TEST_F(Cases, ACtfClockThatWrapsKeepsTheOrderOfTheFile) {
  const auto events = [](const Trace& trace) {
    std::vector<Record> found = trace.records;
    std::erase_if(found, [](const Record& one) {
      return one.source != "ctf-wraps" || one.name.starts_with("hvtrace");
    });
    return found;
  };
  const Trace unaided = import("ctf-wraps");
  EXPECT_EQ(unaided.find("hvtrace:clock_break").size(), 1U);
  EXPECT_THAT(said, HasSubstr("--wrap"));
  for (const char* period : {"--rate 24MHz --bits 32", "--wrap 178.956970667s"}) {
    const Trace trace = import(std::string("ctf-wraps ") + period);
    const std::vector<Record> found = events(trace);
    ASSERT_EQ(found.size(), 20U);
    EXPECT_TRUE(trace.find("hvtrace:clock_break").empty());
    for (size_t i = 0; i < found.size(); ++i) {
      EXPECT_LE(std::chrono::abs(found[i].time - 170s - static_cast<int>(i) * 1s), 1us) << i;
      EXPECT_EQ(found[i].name, events(unaided).at(i).name) << i;
    }
  }
}

TEST_F(Cases, ATraceDatGivesItsOwnTextsAndStates) {
  const Record printed = import("printk.dat").records.at(0);
  EXPECT_EQ(printed.texts.at("buf"), "stream 3 rate 48000");
  EXPECT_EQ(printed.texts.at("caller"), "my_driver");
  EXPECT_THAT(texts_of(import("old-states.dat").records, "prev_state"), ElementsAre("R", "R+", "x", "S"));
}

TEST_F(Cases, AHaltedVcpuIsIdle) {
  import("halted-host.dat -i halted-guest.dat");
  const auto vcpu = nlohmann::json::parse(output("hvtrace report t.hvt --json")).at("vcpus").at(0);
  EXPECT_EQ(vcpu["guest_ns"], 3'000'000);
  EXPECT_EQ(vcpu["hypervisor_ns"], 1'000'000);
  EXPECT_EQ(vcpu["idle_ns"], 96'000'000);
}

TEST_F(Cases, ZephyrsNoticesAndFormsAreRead) {
  EXPECT_EQ(import("dropped.log").status("host/dropped").ledger.lost, 37U);
  const Trace trace = import("zephyr-forms.log");
  EXPECT_EQ(trace.status("host/zephyr-forms").ledger.lost, 12U);
  EXPECT_EQ(malformed_in(trace), 0U);
  EXPECT_THAT(texts_of(trace.find("log:*"), "text"),
              ElementsAre("one", "data\n01 02 03 |...", "dom", "date", "iso"));
  EXPECT_THAT(output("hvtrace dump t.hvt"), HasSubstr("log:net/m"));
  output("tail -n 2 zephyr-forms.log > dates.log");
  EXPECT_THAT(times_of(import("dates.log").records), ElementsAre(1'704'067'204s, 1'704'067'205s));
}

TEST_F(Cases, ABootBannerIsNoWrap) {
  const Trace trace = import("reset.log --rate 19.2MHz --bits 32");
  EXPECT_THAT(times_of(trace.find("hvtrace:clock_break")), ElementsAre(100s));
  EXPECT_THAT(times_of(trace.find("log:dsp")), ElementsAre(99s, 100s, 100s + 52ns, 100'990ms + 52ns))
      << "one tick after";
}

TEST_F(Cases, ALogInSecondsWrapsWithItsCounter) {
  const std::vector<Record> records = import("wraps.log --rate 24MHz --bits 32").records;
  ASSERT_EQ(records.size(), 4U);
  for (int i = 0; const Record& record : records)
    EXPECT_LE(std::chrono::abs(record.time - 160s - i++ * 10s), 1us);
}

TEST_F(Cases, AHeadingGivesTheUnit) {
  EXPECT_THAT(times_of(import("microseconds.log").records),
              ElementsAre(100'500ns, 2'100'500ns, 1'002'100'500ns));
}

}  // namespace
}  // namespace hvtrace::test
