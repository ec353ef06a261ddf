// Records as Parquet, read back by DuckDB.
#include "base/text.hpp"
#include "fleet/fixture.hpp"
#include "support/service.hpp"

namespace hvtrace::test {
namespace {

class Parquet : public ParquetScratch {
 protected:
  // Of the rows that one of the two files has more often than the other.
  std::string rows_that_differ(const std::string& parquet, const std::string& lines) {
    const std::string keys = "ts, err, machine, source, kind, name, cpu, lane, pid, tid, dur, flow, ";
    const std::string ours = "SELECT " + keys + "late, deferred, json(args) FROM " + file(parquet);
    const std::string theirs =
        "SELECT " + keys + "late IS TRUE, deferred IS TRUE, json(args) FROM read_json(" + file(lines) +
        ", columns = {ts: BIGINT, err: BIGINT, machine: TEXT, source: TEXT, kind: TEXT, name: TEXT, "
        "cpu: INT, lane: TEXT, pid: INT, tid: INT, dur: BIGINT, flow: UBIGINT, late: BOOL, deferred: BOOL, "
        "args: JSON})"
        " WHERE true";
    const std::string without_empty_lane =
        "SELECT * REPLACE (nullif(lane, '') AS lane) FROM (" + theirs + ")";
    return one_value("SELECT count(*) FROM ((" + ours + " EXCEPT ALL " + without_empty_lane +
                     ") UNION ALL (" + without_empty_lane + " EXCEPT ALL " + ours + "))");
  }
  const std::string app = built("tests/traced-app");
};

TEST_F(Parquet, HasWhatJsonLinesHave) {
  Story story(folder / "story.hvt", {100us, 50us});
  for (const Story::Episode& episode : Story::episodes()) story.add_query(episode.name, 5ms);
  story.finish();
  output("hvtrace record --standalone --no-kernel -o kinds.hvt -- " + app + " kinds");
  for (const std::string& trace : Words{"story.hvt", "kinds.hvt", in_checkout("tests/releases/1.0.hvt")}) {
    output("hvtrace export " + trace + " -o t.parquet -o t.jsonl");
    EXPECT_EQ(rows_that_differ("t.parquet", "t.jsonl"), "0") << trace;
    EXPECT_EQ(one_value("SELECT count(*) FROM " + file("t.parquet")), trimmed(output("wc -l <t.jsonl")));
  }
  EXPECT_EQ(rows_that_differ("t.parquet", "t.jsonl"), "0");
  output("sed -i 1d t.jsonl");
  EXPECT_EQ(rows_that_differ("t.parquet", "t.jsonl"), "1");
}

TEST_F(Parquet, AddsTheHostTheWallClockAndThreadNames) {
  tell("t.hvt", "runs", 1ms);
  output("hvtrace export t.hvt -o t.parquet && hvtrace export t.hvt -o named.parquet --host 'a \"b\"'");
  const std::string first_query = " WHERE name = 'db:query' ORDER BY ts LIMIT 1";
  EXPECT_THAT(ask_duckdb("SELECT host, comm, wall_ns - ts, epoch_us(time) = wall_ns // 1000, typeof(time), "
                         "args->>'sql' FROM " +
                         file("t.parquet") + first_query),
              ElementsAre(Words{"rack1", "server", "1772620227000000000", "true", "TIMESTAMP WITH TIME ZONE",
                                "SELECT"}));
  EXPECT_EQ(one_value("SELECT DISTINCT host FROM " + file("named.parquet")), "a \"b\"");
}

TEST_F(Parquet, IsSortedByTimeWithStatisticsForEachRowGroup) {
  output("hvtrace record --standalone --no-kernel --buffer 64MiB -o t.hvt -o live.parquet -- " + app +
         " noisy 300000 && hvtrace export t.hvt -o t.parquet");
  for (const std::string name : {"t.parquet", "live.parquet"}) {
    EXPECT_EQ(one_value("SELECT count(*) FROM (SELECT ts < lag(ts) OVER (ORDER BY file_row_number) AS falls "
                        "FROM read_parquet(" +
                        file(name) + ", file_row_number = true)) WHERE falls"),
              "0");
    EXPECT_THAT(ask_duckdb("SELECT count(DISTINCT args->>'i'), max((args->>'i')::INT) FROM " + file(name)),
                ElementsAre(Words{"300000", "299999"}));
    const std::string groups = " FROM parquet_metadata(" + file(name) + ") WHERE path_in_schema = 'ts'";
    EXPECT_EQ(one_value("SELECT count(stats_min)" + groups), "3");
    EXPECT_EQ(ask_duckdb("SELECT min(stats_min::BIGINT), max(stats_max::BIGINT)" + groups),
              ask_duckdb("SELECT min(ts), max(ts) FROM " + file(name)));
  }
}

TEST_F(Parquet, ASessionRotatesItAndSnapshotsIt) {
  const Service service;
  ASSERT_EQ(
      service.hvtrace({"start", "files", "--no-kernel", "-o", "part.parquet", "--rotate", "300ms"}).status,
      0);
  ASSERT_EQ(service.hvtrace({"start", "ring", "--no-kernel"}).status, 0);
  ASSERT_EQ(run({app, "steady", "1000"}, service.environment()).status, 0);
  ASSERT_EQ(service.hvtrace({"snapshot", "ring", "-o", "ring.parquet"}).status, 0);
  ASSERT_EQ(service.hvtrace({"stop", "files"}).status, 0);
  const std::string ticks =
      "SELECT count(*), count(DISTINCT args->>'i'), count(DISTINCT filename) > 1 FROM read_parquet('" +
      service.folder().path();
  EXPECT_THAT(ask_duckdb(ticks + "/part-*.parquet', filename = true) WHERE name = 'app:tick'"),
              ElementsAre(Words{"1000", "1000", "true"}));
  EXPECT_THAT(ask_duckdb(ticks + "/ring.parquet', filename = true) WHERE name = 'app:tick'"),
              ElementsAre(Words{"1000", "1000", "false"}));
}

TEST_F(Parquet, AProgramThatDiesIsNamedAndTheOtherOutputsAreWhole) {
  Background recorder({built("bin/hvtrace"), "record", "--standalone", "--no-kernel", "-o", folder / "t.hvt",
                       "-o", folder / "t.parquet"});
  ASSERT_TRUE(eventually([&] { return !read_file(folder / "t.hvt").value_or("").empty(); }));
  const std::string own = std::to_string(raw(recorder.process().pid()));
  const auto child = parse_integer<pid_t>(trimmed(read_line("/proc/" + own + "/task/" + own + "/children")));
  ASSERT_TRUE(child);
  EXPECT_THAT(read_file("/proc/" + own + "/maps").value_or(""), Not(HasSubstr("libarrow")));
  ::kill(*child, SIGKILL);
  EXPECT_EQ(recorder.interrupt(), 1);
  EXPECT_THAT(recorder.output(), HasSubstr("t.parquet': hvtrace-parquet has ended before its time"));
  EXPECT_TRUE(Trace(folder / "t.hvt").complete);
}

TEST_F(Parquet, ATraceWithNoRecordsOrNoDateStillOpens) {
  put("undated.jsonl", R"({"ts":5,"name":"a:b"})"
                       "\n");
  output(
      "hvtrace merge -i undated.jsonl -o undated.parquet -o t.hvt && hvtrace export t.hvt -e none -o "
      "empty.parquet");
  EXPECT_THAT(ask_duckdb("SELECT ts, time, wall_ns, host FROM " + file("undated.parquet")),
              ElementsAre(Words{"5", "NULL", "NULL", "NULL"}));
  EXPECT_EQ(one_value("SELECT count(*) FROM " + file("empty.parquet")), "0");
}

}  // namespace
}  // namespace hvtrace::test
