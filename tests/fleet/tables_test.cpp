// The folder of tables: what is in it, and how it gets there.
#include "base/text.hpp"
#include "fleet/fixture.hpp"

namespace hvtrace::test {
namespace {

class Tables : public ParquetScratch {
 protected:
  Rows ask(const std::string& sql) { return ask_duckdb(sql, folder / "tables"); }
  std::string files() { return output("cd tables && find . -type f | sort"); }
};

TEST_F(Tables, HoldWhatTheModelKnows) {
  Story story(folder / "t.hvt", {.hostname = "rack1"});
  story.add_typical_queries(30);
  story.add_query("busy_disk", 7ms);
  story.add_query("slow_kernel", 9ms);
  story.add_query("vm_hog", 80ms, "UPDATE \"t\"\xff");
  story.begin_query("never ends");
  story.finish();
  output("hvtrace export t.hvt --tables tables");

  EXPECT_THAT(ask("SELECT machine, name, comm, args->>'sql', dur // 1000000 FROM slices WHERE dur > 50e6 OR "
                  "dur IS NULL ORDER BY ts"),
              ElementsAre(Words{"db", "db:query", "server", "UPDATE \"t\"\uFFFD", "81"},
                          Words{"db", "db:query", "server", "never ends", "NULL"}));
  EXPECT_THAT(ask("SELECT machine, vcpu, taken_by, taken_by_machine, taken_by_vm, dur // 1000000 FROM "
                  "vcpu_states WHERE state = 'preempted' AND machine = 'db' AND dur > 1e6"),
              ElementsAre(Words{"db", "0", "encoder", "web", "web", "80"}));
  EXPECT_THAT(
      ask("SELECT machine, disk, operation, for_vm, count(*) FROM block_requests GROUP BY ALL ORDER BY ALL"),
      ElementsAre(Words{"db", "vda", "write", "NULL", "1"}, Words{"host", "sda", "write", "db", "1"},
                  Words{"host", "sda", "write", "NULL", "8"}));
  EXPECT_THAT(ask("SELECT machine, device, name, dur // 1000000 FROM device_commands"),
              ElementsAre(Words{"db", "gpu", "opencl:blur", "9"}));
  const Json cause = json_of("hvtrace why t.hvt --json")["causes"][0];
  EXPECT_THAT(
      ask("SELECT name, kind, culprit, dur FROM causes WHERE place = 1"),
      ElementsAre(Words{"db:query", "preempted", "VM web, running encoder", cause["time_ns"].dump()}));
}

TEST_F(Tables, GoByDateAndHostWhateverItsName) {
  // 30 ms before midnight.
  const Nanos late = 1'772'668'800s - 30ms;
  tell("t.hvt", "runs", 20ms, {.hostname = "a/b=c %41 ..", .wall_clock = late});
  output("hvtrace export t.hvt --tables tables && hvtrace export t.hvt --tables tables --host 007");
  EXPECT_THAT(
      ask("SELECT host, date, bool_and(time::DATE = date) FROM slices GROUP BY ALL ORDER BY ALL"),
      ElementsAre(Words{"007", "2026-03-04", "true"}, Words{"007", "2026-03-05", "true"},
                  Words{"a/b=c %41 ..", "2026-03-04", "true"}, Words{"a/b=c %41 ..", "2026-03-05", "true"}));
}

TEST_F(Tables, AnExportThatIsRepeatedReplacesOnlyItsOwnFiles) {
  tell("t.hvt", "runs", 1ms);
  tell("later.hvt", "runs", 1ms, {.hostname = "rack1", .wall_clock = 1'772'620'400s});
  output("umask 022; hvtrace export t.hvt --tables tables && hvtrace export later.hvt --tables tables");
  const std::string before = files();
  output(
      "umask 022; for i in 1 2 3 4; do hvtrace export t.hvt --tables tables & jobs=\"$jobs $!\"; done; for "
      "job in $jobs; do wait $job || exit; done");
  EXPECT_EQ(files(), before);
  EXPECT_EQ(split(before, "\n").size(), 12U);
  EXPECT_THAT(ask("SELECT count(*) FROM slices"), ElementsAre(Words{"82"}));
  EXPECT_EQ(output("find tables -type f -printf '%m\\n' | sort -u"), "644\n");
}

TEST_F(Tables, NoFileAppearsUnlessAllWereWritten) {
  Story story(folder / "t.hvt", {.hostname = "rack1"});
  story.add_typical_queries(20'000);
  story.finish();
  EXPECT_THAT(refusal("ulimit -f 32; hvtrace export t.hvt --tables tables"),
              HasSubstr("/slices/date=2026-03-04/host=rack1/"));
  EXPECT_EQ(files(), "");
}

TEST_F(Tables, TheCountsOfRotatedFilesAddUp) {
  output("hvtrace record --standalone --no-kernel --buffer 4KiB -o part.hvt --rotate 200ms -- sh -c '" +
         built("tests/traced-app") + " count 100000; " + built("tests/traced-app") +
         " steady 600' && for part in part-*.hvt; do hvtrace export $part --tables tables || exit; done");
  const Rows sums = ask(
      "SELECT sum(records_here + lost_here), sum(lost_here) > 0, sum(lost) > sum(lost_here) FROM ledgers");
  EXPECT_THAT(sums, ElementsAre(Words{"100600", "true", "true"}));
}

TEST_F(Tables, WhatTheyCannotBeMadeOfIsRefused) {
  tell("t.hvt", "runs", 1ms, {});
  EXPECT_THAT(refusal("hvtrace export t.hvt --tables tables"), HasSubstr("give --host NAME"));
  EXPECT_THAT(refusal("hvtrace export t.hvt --tables tables --host a -e 'db:*'"),
              HasSubstr("leave out -e and --where"));
  EXPECT_THAT(refusal("hvtrace export t.hvt --tables t.hvt --host a"),
              HasSubstr("cannot make 't.hvt/slices/"));
  EXPECT_THAT(refusal("hvtrace export t.hvt -o t.csv --host a"), HasSubstr("--host is for Parquet"));
  EXPECT_THAT(refusal("hvtrace export t.hvt"), HasSubstr("give -o OUT or --tables DIR"));
  tell("t.hvt", "runs", 1ms, {.hostname = "rack1", .wall_clock = 0ns});
  EXPECT_THAT(refusal("hvtrace export t.hvt --tables tables"),
              HasSubstr("does not say when it was recorded"));
  EXPECT_NE(::access((folder / "tables").c_str(), F_OK), 0);
}

}  // namespace
}  // namespace hvtrace::test
