// Traces that releases wrote. NAME.hvt has every kind of block, field and marker of its time; NAME.json and
// NAME.jsonl are what `info` and `dump` made of it then. None of them may ever change.
#include <hvtrace/reader.hpp>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "files/scratch.hpp"

namespace hvtrace::test {
namespace {

using Json = nlohmann::json;

// A later release may add keys, and nothing else.
void expect_kept(const std::string_view then, const std::string_view now) {
  const Json before = Json::parse(then);
  for (const Json& change : Json::diff(before, Json::parse(now))) {
    const Json::json_pointer path(change["path"].get<std::string>());
    EXPECT_TRUE(change["op"] == "add" && before[path.parent_pointer()].is_object())
        << change << " in " << then;
  }
}

class Release1 : public Scratch {
 protected:
  const std::string stem = HVTRACE_RELEASES "/1.0";
  const std::string trace = " '" + stem + ".hvt' ";
};

TEST_F(Release1, KeepsItsMachinesSourcesAndLedgers) {
  expect_kept(*read_file(stem + ".json"), output("hvtrace info --json" + trace));
}

TEST_F(Release1, KeepsEveryRecordAlsoWhenStoredAgain) {
  const std::string stored = *read_file(stem + ".jsonl");
  const auto then = split(stored, "\n");
  output("hvtrace export -o again.hvt" + trace);
  for (const std::string& file : {trace, std::string(" again.hvt")}) {
    const std::string dumped = output("hvtrace dump --format jsonl -e '*' -e '!bulk:*'" + file);
    const auto now = split(dumped, "\n");
    ASSERT_EQ(now.size(), then.size());
    for (size_t i = 0; i < then.size(); ++i) expect_kept(then[i], now[i]);
  }
}

// These fill several blocks, and bring about a checkpoint.
TEST_F(Release1, KeepsItsBulk) {
  Reader reader(stem + ".hvt");
  int64_t ticks = 0;
  for (const hvtrace::Record& record : reader) {
    if (record.name != "bulk:tick") continue;
    ASSERT_TRUE(record.ts == reader.start() + 1ms + ticks * 1us &&
                std::get<int64_t>(record.find("n")->value) == ticks)
        << ticks;
    ++ticks;
  }
  EXPECT_EQ(ticks, 300'000);
  EXPECT_TRUE(reader.complete());
}

TEST_F(Release1, ACutAfterTheCheckpointKeepsTheOpenSlice) {
  output("hvtrace export --from 300ms -o cut.hvt" + trace);
  const auto begins = Trace(folder / "cut.hvt").find("app:request", EventKind::kBegin);
  ASSERT_EQ(begins.size(), 1U);
  EXPECT_EQ(begins[0].numbers.at("id"), 1);
}

}  // namespace
}  // namespace hvtrace::test
