// The queries in fleet/, on the tables of twenty made-up hosts and a real one, beside `report` and `agg`.
#include <map>
#include <set>

#include "base/text.hpp"
#include "fleet/fixture.hpp"
#include "fleet/hogged_guest.hpp"

namespace hvtrace::test {
namespace {

constexpr int kMadeUpHosts = 20;
constexpr int kNoisyHost = 13;

// Each is answered by the commands too. The shipped queries come after them.
const Words kOwnQueries{
    "SELECT host, machine, name, count(*), sum(dur), max(dur) FROM slices GROUP BY 1, 2, 3;",
    "SELECT host, machine, count(*), sum(dur), sum(bytes) FROM block_requests GROUP BY 1, 2;",
    "SELECT host, machine, name, count(*), sum(dur) FROM device_commands GROUP BY 1, 2, 3;",
    "SELECT host, machine, vcpu, taken_by_machine, taken_by_pid, sum(dur) FROM vcpu_states WHERE "
    "taken_by_pid IS NOT NULL GROUP BY 1, 2, 3, 4, 5;"};
const Words kShipped{"steal", "exits", "trust", "slow_slices", "neighbours"};

class Queries : public ParquetScratch {
 protected:
  void SetUp() override {
    ParquetScratch::SetUp();
    if (IsSkipped() || HasFailure()) return;
    NEEDS_KERNEL();
    NEEDS_PROGRAM("qemu-system-x86_64");
  }

  void make_fleet() {
    for (int number = 0; number < kMadeUpHosts; ++number) make_up(number);
    record_real_host();
    for (const std::string& host : hosts)
      output("hvtrace export " + host + ".hvt --tables tables --host " + host);
  }

  static Words all_queries() {
    Words queries = kOwnQueries;
    for (const std::string& name : kShipped)
      queries.push_back(read_file(in_checkout("fleet/queries/" + name + ".sql")).value());
    return queries;
  }
  std::vector<Rows> answers_of_duckdb() {
    std::vector<Rows> answers;
    for (const std::string& query : all_queries())
      answers.push_back(ask_duckdb("\n" + query, folder / "tables"));
    return answers;
  }

  void check(const std::vector<Rows>& answers) {
    ASSERT_EQ(answers.size(), kOwnQueries.size() + kShipped.size());
    const Expected expected = ask_the_commands();
    EXPECT_EQ(sorted(answers[0]), sorted(expected.slices));
    EXPECT_EQ(sorted(answers[1]), sorted(expected.requests));
    EXPECT_EQ(sorted(answers[2]), sorted(expected.commands));
    // The report has only the largest.
    EXPECT_THAT(answers[3], testing::IsSupersetOf(expected.thefts));
    EXPECT_EQ(sorted(answers[4], 5), sorted(expected.steal));
    EXPECT_EQ(sorted(answers[5], 3), sorted(expected.exits));
    EXPECT_EQ(sorted(answers[6], 3), sorted(expected.trust));
    EXPECT_THAT(sorted(answers[7], 6), testing::IsSupersetOf(expected.causes));
    for (const Rows* rows : {&expected.slices, &expected.requests, &expected.commands, &expected.thefts,
                             &expected.exits, &expected.causes})
      EXPECT_THAT(*rows, Not(IsEmpty()));

    const std::string noisy = name_of(kNoisyHost);
    EXPECT_THAT(sorted({answers[4].at(0)}, 2), ElementsAre(Words{noisy, "db"}));
    EXPECT_THAT(sorted({answers[6].at(0)}, 1), ElementsAre(Words{name_of(kMadeUpHosts - 1)}));
    EXPECT_THAT(sorted({answers[7].at(0)}, 5),
                ElementsAre(Words{noisy, "db", "db:query", "preempted", "VM web, running encoder"}));
    EXPECT_THAT(sorted({answers[8].at(0)}, 3), ElementsAre(Words{noisy, "vm", "web"}));
    const auto on_real_host =
        std::ranges::find_if(answers[8], [](const Words& row) { return row[0] == "real"; });
    ASSERT_NE(on_real_host, answers[8].end());
    EXPECT_EQ(on_real_host->at(2), HoggedGuest::kHog);
  }

  Words hosts;

 private:
  struct Expected {
    Rows slices, requests, commands, thefts, steal, exits, trust, causes;
  };

  static std::string name_of(int number) { return "rack" + std::to_string(number); }
  static Rows sorted(Rows rows, size_t columns = SIZE_MAX) {
    for (Words& row : rows) row.resize(std::min(row.size(), columns));
    std::sort(rows.begin(), rows.end());
    return rows;
  }
  static Words row_of(Words start, const Json& object, const Words& keys) {
    for (const std::string& key : keys)
      start.push_back(object[key].is_string() ? object[key].get<std::string>() : object[key].dump());
    return start;
  }

  void make_up(int number) {
    constexpr std::array kEpisodes{"host_hog",  "vm_hog",      "quota",     "slow_exit", "disk_limit",
                                   "busy_disk", "slow_kernel", "paged_out", "pause",     "sleeps"};
    std::mt19937 random(static_cast<uint32_t>(number));
    Story story(folder / (hosts.emplace_back(name_of(number)) + ".hvt"),
                {.bound = 20us, .wall_clock = 1'772'620'327s + number * 2h}, random());
    for (int round = 0; round < 12; ++round) {
      story.add_typical_queries(10);
      story.add_query(kEpisodes.at(random() % kEpisodes.size()), 1ms + Nanos{random() % 20'000'000});
      if (number == kNoisyHost && round % 4 == 0) story.add_query("vm_hog", 60s);
    }
    if (number == kMadeUpHosts - 1) {
      story.stage.record({Stage::kWeb, 1}, Stage::kLost, {1'000'000'000, "buffer full"});
      story.stage.set_status(
          {.source = SourceId{Stage::kWeb}, .ledger = {.produced = 1'000'000'000, .lost = 1'000'000'000}});
    }
    story.finish();
  }

  void record_real_host() {
    HoggedGuest vm;
    vm.start_hog();
    Background recorder({built("bin/hvtrace"), "record", "--standalone", "--buffer", "16MiB", "--vm",
                         vm.guest.address("db", true), "-o", folder / "real.hvt", "--slice",
                         "db/read=event:block:block_rq_issue..block:block_rq_complete key=sector"});
    ASSERT_TRUE(eventually([&] { return !read_file(folder / "real.hvt").value_or("").empty(); }))
        << recorder.output();
    ASSERT_TRUE(vm.read_disk());
    ASSERT_EQ(recorder.interrupt(), 0) << recorder.output();
    hosts.emplace_back("real");
  }

  void add_aggregates(const std::string& host, Expected& all) {
    const std::string agg = "hvtrace agg " + host + ".hvt --json ";
    for (const Json& group :
         json_of(agg + "'count(), sum(dur), max(dur)' --by machine,name -e db:query -e 'slice:*'"))
      all.slices.push_back(row_of({host}, group, {"machine", "name", "count()", "sum(dur)", "max(dur)"}));
    for (const Json& group : json_of(agg + "'count(), sum(dur), sum(bytes)' --by machine -e block:request"))
      all.requests.push_back(row_of({host}, group, {"machine", "count()", "sum(dur)", "sum(bytes)"}));
    for (const Json& group :
         json_of(agg + "'count(), sum(dur)' --by machine,name -e 'opencl:*' --where 'kind == \"span\"'"))
      all.commands.push_back(row_of({host}, group, {"machine", "name", "count()", "sum(dur)"}));
    const Json why = json_of("hvtrace why --json " + host + ".hvt --of db:query --of 'slice:*'");
    if (why["causes"][0]["kind"] == "unknown") return;
    Words cause = row_of({host, "db", why["slowest"][0]["name"]}, why["causes"][0], {"kind", "culprit"});
    cause.push_back(
        std::to_string(why["causes"][0]["time_ns"].get<int64_t>() * why["ranked"].get<int64_t>()));
    all.causes.push_back(cause);
  }

  Expected ask_the_commands() {
    Expected all;
    std::map<std::string, std::array<int64_t, 2>> exits;
    for (const std::string& host : hosts) {
      add_aggregates(host, all);
      const Json report = json_of("hvtrace report --json " + host + ".hvt");
      std::map<std::string, std::array<int64_t, 3>> vms;
      for (const Json& vcpu : report["vcpus"]) {
        auto& [steal, quota, recorded] = vms[vcpu["machine"]];
        steal += vcpu["preempted_ns"].get<int64_t>() - vcpu["throttled_ns"].get<int64_t>();
        quota += vcpu["throttled_ns"].get<int64_t>();
        for (const char* state : {"guest_ns", "hypervisor_ns", "preempted_ns", "idle_ns"})
          recorded += vcpu[state].get<int64_t>();
      }
      for (const auto& [vm, sums] : vms) {
        if (sums[2] > 0)
          all.steal.push_back(
              {host, vm, std::to_string(sums[0]), std::to_string(sums[1]), std::to_string(sums[2])});
      }
      for (const Json& theft : report["preempted_by"])
        all.thefts.push_back(row_of({host}, theft, {"machine", "vcpu", "on", "pid", "stolen_ns"}));
      for (const Json& exit : report["exits"]) {
        exits[exit["reason"]][0] += exit["count"].get<int64_t>();
        exits[exit["reason"]][1] += exit["total_ns"].get<int64_t>();
      }
      int64_t lost = 0;
      for (const Json& source : report["sources"]) lost += source["lost"].get<int64_t>();
      const std::string records =
          trimmed(output("hvtrace dump " + host + ".hvt -e '*' -e '!hvtrace:*' | wc -l"));
      all.trust.push_back({host, records, std::to_string(lost)});
    }
    for (const auto& [reason, sums] : exits)
      all.exits.push_back({reason, std::to_string(sums[0]), std::to_string(sums[1])});
    return all;
  }
};

TEST_F(Queries, DuckDbAgreesWithTheCommandsAndFindsTheNoisyNeighbour) {
  ASSERT_NO_FATAL_FAILURE(make_fleet());
  check(answers_of_duckdb());
  std::set<std::string> shipped;
  for (const std::string& name : kShipped) shipped.insert(name + ".sql");
  EXPECT_THAT(list_folder(in_checkout("fleet/queries")), testing::ElementsAreArray(shipped));
}

TEST_F(Queries, SparkAgreesWithTheCommandsAndWithDuckDb) {
  NEEDS_TOOL(kSpark);
  NEEDS_PROGRAM("java");
  ASSERT_NO_FATAL_FAILURE(make_fleet());
  output("hvtrace export real.hvt -o real.parquet");
  const std::string records =
      "SELECT name, count(*), min(ts), max(wall_ns), count(time), count(DISTINCT args) FROM ";
  SparkAnswers spark = ask_spark(
      all_queries() + Words{records + "parquet.`" + folder / "real.parquet" + "` GROUP BY 1 ORDER BY 1;"},
      folder / "tables");
  ASSERT_THAT(spark.answers, Not(IsEmpty()));
  EXPECT_EQ(spark.answers.back(), ask_duckdb(records + file("real.parquet") + " GROUP BY 1 ORDER BY 1"));
  spark.answers.pop_back();
  EXPECT_EQ(spark.busy_executors, 2U);
  ASSERT_NO_FATAL_FAILURE(check(spark.answers));
  const std::vector<Rows> duckdb = answers_of_duckdb();
  for (size_t i = kOwnQueries.size(); i < duckdb.size(); ++i)
    EXPECT_EQ(spark.answers[i], duckdb[i]) << kShipped[i - kOwnQueries.size()];
}

}  // namespace
}  // namespace hvtrace::test
