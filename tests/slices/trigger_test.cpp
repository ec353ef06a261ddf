// Triggers on slices that do not end, and triggers that cannot fire.
#include "storage/trigger.hpp"

#include <gmock/gmock.h>

#include "recorder/trigger_check.hpp"
#include "slices/stream.hpp"
#include "support/programs.hpp"

namespace hvtrace::test {
namespace {

// The seconds at which it fires, for a slice that begins at 1 s, with the argument n=1, and lasts this long.
std::vector<int64_t> firings(const std::string& condition, Nanos length, bool with_key = false,
                             Ending ending = Ending::kRunning) {
  Fanout entry;
  query::SliceSink slices(
      {query::parse_slice(with_key ? "s=event:a:in..a:out key=n" : "s=event:a:in..a:out")}, entry);
  Trigger trigger(condition, 0ns, &slices);
  entry.add(trigger);
  HandStream in(slices);
  const SchemaId begin = in.define("a:in", {"n"});
  const SchemaId end = in.define("a:out", {"n", "result"});
  std::vector<int64_t> seconds;
  for (Nanos now = 0s; now < 12s; now += 100ms) {
    if (now == 1s) in.write(now, begin, 7, {1});
    if (now == 1s + length) in.write(now, end, 7, {1, -1});
    in.settle(ending);
    if (trigger.take_if_due(now)) seconds.push_back(now / 1s);
  }
  return seconds;
}

TEST(OpenSliceTrigger, FiresOncePastItsLimit) {
  using Seconds = std::vector<int64_t>;
  for (const bool with_key : {false, true}) {
    EXPECT_EQ(firings("dur > 2s", 9s, with_key), Seconds{3});
    EXPECT_EQ(firings("dur > 2s", 99s, with_key), Seconds{3});
    EXPECT_EQ(firings("name == 'slice:s' && args.n == 1 && !(2s > dur)", 9s, with_key), Seconds{3});
    // One that ends soon after its limit is waited for.
    EXPECT_EQ(firings("dur > 1.7s", 2s, with_key), Seconds{3});
    EXPECT_EQ(firings("dur > 2s", 1s, with_key), Seconds{});
    EXPECT_EQ(firings("dur > 2s && args.n == 2", 99s, with_key), Seconds{});
    EXPECT_EQ(firings("dur > 2s", 99s, with_key, Ending::kDied), Seconds{});
  }
}

TEST(OpenSliceTrigger, WaitsForTheEndWhereThatDecides) {
  using Seconds = std::vector<int64_t>;
  EXPECT_EQ(firings("dur < 5s", 9s), Seconds{});
  EXPECT_EQ(firings("dur > 2s && dur < 5s", 9s), Seconds{});
  EXPECT_EQ(firings("dur > 2s && !(args.result == -1)", 9s), Seconds{});
  EXPECT_EQ(firings("dur > 2s && args.result < 0", 9s), Seconds{10});
  EXPECT_EQ(firings("dur > 99s || name == 'slice:s'", 9s), Seconds{10});
}

std::string warning_for(const std::string& condition, const Words& patterns = {}) {
  RecordingConfig config;
  config.storage.snapshot_on = condition;
  config.session.vms = {"db1", "web*"};
  config.session.sources.patterns = patterns;
  if (patterns.empty()) config.session.sources.slices = {"db1/query=usdt:/bin/x:start..done sql=arg0:string"};
  const std::vector<std::string> warnings = trigger_warnings(config);
  return warnings.empty() ? "" : warnings.front();
}

TEST(TriggerCheck, WarnsOfOneThatCanNeverFire) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"name == 'slice:qeury' && dur > 1s", "did you mean 'slice:query'?"},
      {"name == 'query'", "did you mean 'slice:query'?"},
      {"name == 'probe:read'", "no --probe makes 'probe:read'"},
      {"name == 'ext4:ext4_sync_file_enter'", "add it with -e"},
      {"name == 'sched:sched_switch' && dur > 1ms", "no duration"},
      {"name == 'slice:query' && args.text ~ '*x*'", "an argument that the slice does not have"},
      {"machine == 'db2' && dur > 1s", "no machine 'db2'"},
      {"machine == 'host' && category == 'slice'", "all its terms"},
      {"dur > 2s && dur < 1s", "all its terms"},
      {"name == 'a:b' && name == 'a:c'", "all its terms"}};
  for (const auto& [condition, cause] : cases) {
    EXPECT_THAT(warning_for(condition), testing::StartsWith("--snapshot-on can never fire: ")) << condition;
    EXPECT_THAT(warning_for(condition), testing::HasSubstr(cause)) << condition;
  }
  EXPECT_THAT(warning_for("dur > 50ms", {"sched:*"}), testing::HasSubstr("no duration"));
  EXPECT_THAT(warning_for("name == 'db:query'", {"app:*"}), testing::HasSubstr("is not recorded"));
}

TEST(TriggerCheck, IsSilentOnAllOthers) {
  for (const char* condition :
       {"dur > 50ms", "name == 'slice:query' && dur > 200ms && args.sql ~ 'UPDATE*' && machine == 'db1'",
        "name == 'db:query' && machine == 'web7'", "name == 'slice:other' || cpu == 1",
        "name != 'slice:other'", "name ~ 'slice:*' && args.missed_end", "name == 'hvtrace:lost'",
        "dur > 1s && dur < 1000000001ns || dur == 3s", "name == 'sched:sched_switch' && !(dur > 1ms)",
        "args.i == 50"}) {
    EXPECT_EQ(warning_for(condition), "") << condition;
  }
  EXPECT_EQ(warning_for("name == 'ext4:ext4_sync_fs'", {"web*/ext4:*", "!host/ext4:*"}), "");
  EXPECT_EQ(warning_for("dur > 50ms", {"sched:*", "db:*"}), "");
}

}  // namespace
}  // namespace hvtrace::test
