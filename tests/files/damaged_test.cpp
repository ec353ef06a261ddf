// Inputs that are huge where they should be small, or damaged, give a result or one line.
#include <algorithm>
#include <csignal>
#include <filesystem>
#include <random>

#include "base/error.hpp"
#include "import/stage_relay.hpp"
#include "samples.hpp"
#include "scratch.hpp"

namespace hvtrace::test {
namespace {

using import::Confinement;
using import::Send;

class Damaged : public Scratch {
 protected:
  // Status 0, or 1 or 2 with one line. Returns what it said.
  std::string expect_no_crash(const std::string& script, const std::string& what) {
    const Finished finished = shell(script);
    if (finished.status == 0) return "";
    EXPECT_THAT(finished.status, testing::AnyOf(1, 2)) << what << "\n" << finished.errors;
    EXPECT_EQ(std::ranges::count(finished.errors, '\n'), 1) << what << "\n" << finished.errors;
    return finished.errors;
  }

  void merge_changed(const std::string& input, const std::string& file, size_t offset, char byte) {
    const std::string whole = read_file(folder / file).value_or("");
    std::string changed = whole;
    changed.at(offset) = byte;
    put(file, changed);
    expect_no_crash("hvtrace merge -o t.hvt -i " + input,
                    file + " with " + std::to_string(byte) + " at " + std::to_string(offset));
    put(file, whole);
  }
};

std::string repeated(const std::string& text, size_t times) {
  std::string all;
  for (size_t i = 0; i < times; ++i) all += text;
  return all;
}

TEST_F(Damaged, AHugeStringIsCutInLittleMemory) {
  put("head", R"([{"ph":"i","ts":1,"name":"a","args":{"s":")");
  put("tail", R"(","after":7}},{"ph":"i","ts":2,"name":"b"}])");
  // RLIMIT_DATA leaves out the libraries, whose size is not ours.
  output(
      "(cat head; head -c 40000000 /dev/zero | tr '\\0' x; cat tail) | (ulimit -d 40000; hvtrace merge -o "
      "t.hvt -i - --format chrome)");
  const Trace trace(folder / "t.hvt");
  ASSERT_EQ(trace.records.size(), 2U);
  EXPECT_EQ(trace.records[0].texts.at("s"), std::string(4000, 'x'));
  EXPECT_EQ(trace.records[0].numbers.at("after"), 7);
}

TEST_F(Damaged, ALongStringIsNeverCutInsideAnEscape) {
  const std::vector<std::pair<std::string, std::string>> escapes{{R"(\")", "\""},
                                                                 {R"(\\)", "\\"},
                                                                 {R"(\u0041)", "A"},
                                                                 {R"(\ud83d\uDE00)", "\xF0\x9F\x98\x80"},
                                                                 {R"(\\u)", "\\u"}};
  std::string text = "[";
  std::vector<std::string> expected;
  for (const auto& [escape, meaning] : escapes) {
    for (size_t shift = 0; shift < escape.size(); ++shift) {
      const std::string value = std::string(shift, 'x') + repeated(escape, 30'000 / escape.size());
      text.append(R"({"ph":"i","ts":1,"name":"a","args":{"s":")")
          .append(value)
          .append(R"(",")")
          .append(value)
          .append("\":1}},");
      expected.push_back((std::string(shift, 'x') + repeated(meaning, 4000)).substr(0, 4000));
    }
  }
  put("a", text + "]");
  const Trace trace = merge("-i a");
  ASSERT_EQ(trace.records.size(), expected.size());
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_EQ(trace.records[i].texts.at("s"), expected[i]) << i;
}

TEST_F(Damaged, AHugeNumberLineOrNestingIsRefused) {
  put("number", R"([{"ph":"i","name":"a","ts":1.)" + std::string(100'000, '1') + "}]");
  EXPECT_THAT(refusal("hvtrace merge -o t.hvt -i number"), HasSubstr("more than 32,768 digits"));
  put("nested", R"([{"ph":"i","name":"a","ts":1,"args":)" + std::string(100'000, '['));
  EXPECT_THAT(refusal("hvtrace merge -o t.hvt -i nested"), HasSubstr("more than 256 deep"));
  put("line", R"({"ts":1,"name":")" + std::string(5'000'000, 'x'));
  EXPECT_THAT(refusal("hvtrace merge -o t.hvt -i line"), HasSubstr("longer than 4 MiB"));
}

TEST_F(Damaged, RunningOutOfMemoryGivesOneLine) {
  put("a", repeated(R"({"ts":1,"name":"a","s":")" + std::string(4000, 'x') + "\"}\n", 2000));
  std::string said;
  for (int kilobytes = 6000; kilobytes <= 12'000; kilobytes += 2000) {
    const std::string limit = "ulimit -d " + std::to_string(kilobytes);
    said += expect_no_crash(limit + "; hvtrace merge -o t.hvt -i a", limit);
  }
  EXPECT_THAT(said, HasSubstr("there is not enough memory"));
}

TEST(Stage, RefusesNamesPastItsLimit) {
  import::Stage stage({"a"}, [](const std::string&){});
  stage.count_name(import::Stage::kMaxNamesBytes - 2000);
  stage.name_thread(stage.machine(), {Tid{1}, Pid{1}, std::string(4000, 'x')});
  EXPECT_THROW(stage.add_schema({"a", "b", {}, std::vector<Field>(64)}), Error);
}

TEST_F(Damaged, ChangedBytesInATraceDatHeaderGiveOneLine) {
  NEEDS_SHARED("samples");
  output("cp $S/trace-dat/arm_sched_v6.dat a && chmod u+w a");
  // This one crashes libtracecmd 1.3.
  merge_changed("a", "a", 57, 46);
  std::mt19937 random(1);
  for (int i = 0; i < 8; ++i) {
    const size_t offset = random() % 500;
    merge_changed("a", "a", offset, static_cast<char>(random()));
  }
}

TEST_F(Damaged, ChangedBytesInACtfIndexGiveOneLine) {
  NEEDS_SHARED("samples");
  output("cp -r $S/ctf/multi-domains/ust a && chmod -R u+w a");
  const std::string index = "a/index/ust2_channel_1.idx";
  // This one fails an assertion of libbabeltrace2 2.0.
  merge_changed("a", index, 380, static_cast<char>(206));
  std::mt19937 random(1);
  for (int i = 0; i < 8; ++i) {
    const size_t offset = random() % 448;
    merge_changed("a", index, offset, static_cast<char>(random()));
  }
}

TEST_F(Damaged, CtfMetadataThatIsCutShortIsRefusedAtOnce) {
  NEEDS_SHARED("samples");
  output("cp -r $S/ctf/multi-domains/ust a && chmod -R u+w a");
  // Only padding is missing.
  std::filesystem::resize_file(folder / "a/metadata", 4200);
  EXPECT_EQ(merge("-i a").status("*/ust").ledger.written, 4000U);
  std::filesystem::resize_file(folder / "a/metadata", 2000);
  EXPECT_THAT(expect_no_crash("hvtrace merge -o u.hvt -i a", "cut"),
              HasSubstr("ends in the middle of a packet"));
}

std::string failure_of(const Confinement& limits, const std::function<void(const Send&)>& job) {
  try {
    import::run_confined(limits, job, [](std::string_view){});
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

Nanos own_processor_time() {
  timespec time{};
  ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return time.tv_sec * 1s + Nanos{time.tv_nsec};
}

TEST(Confined, ACrashAHangOrAFloodOfMemoryIsAnError) {
  const Confinement limits{"lib", 0, 16 << 20, 30ms};
  EXPECT_THAT(failure_of({"lib"}, [](const Send&) { std::abort(); }),
              HasSubstr("lib crashed on it (Aborted)"));
  EXPECT_THAT(failure_of({"lib"}, [](const Send&) { std::_Exit(0); }), HasSubstr("lib gave up on it"));
  EXPECT_EQ(failure_of({"lib"}, [](const Send&) { throw Error("its own words"); }), "its own words");
  const auto spin = [](const Send&) {
    while (own_processor_time() < 1min) {
    }
  };
  EXPECT_THAT(failure_of(limits, spin), HasSubstr("made no progress"));
  EXPECT_THAT(failure_of(limits, [](const Send&) { ::sleep(60); }), HasSubstr("made no progress"));
  const auto flood = [](const Send& send) { send(std::string(size_t{256} << 20, 'x').substr(0, 1)); };
  EXPECT_THAT(failure_of({"lib", 0, 16 << 20}, flood), HasSubstr("ran out of memory"));
}

TEST(Confined, WorkThatSendsOrTouchesNewPagesOfALargeInputMayTakeLonger) {
  const auto sends = [](const Send& send) {
    for (Nanos until = 10ms; until < 400ms; until += 10ms) {
      while (own_processor_time() < until) {
      }
      send("more");
    }
  };
  EXPECT_EQ(failure_of({"lib", 0, 16 << 20, 50ms}, sends), "");
  const auto indexes = [](const Send&) {
    while (own_processor_time() < 400ms) {
      void* page = ::mmap(nullptr, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      *static_cast<char*>(page) = 1;
      ::munmap(page, 1);
    }
  };
  EXPECT_EQ(failure_of({"lib", 1 << 20, 16 << 20, 30ms}, indexes), "");
}

TEST(Confined, RecordsWithoutEndOrOfTheWrongShapeAreRefused) {
  const auto failure_with = [](uint64_t records, Word text_bytes) -> std::string {
    import::Stage stage({"a"}, [](const std::string&){});
    try {
      read_confined(stage, {"lib"}, 100, [&](import::Stage& its_own) {
        const LaneId lane = its_own.lane(its_own.source(its_own.machine(), "s", SourceRole::kProcess), {});
        const SchemaId schema = its_own.add_schema({"a", "b", {}, {{"text", FieldType::kString}}});
        for (uint64_t i = 0; i < records; ++i) its_own.add({{}, lane, schema}, std::span(&text_bytes, 1));
      });
    } catch (const Error& error) {
      return error.what();
    }
    return std::to_string(stage.records()) + " records";
  };
  EXPECT_EQ(failure_with(100, 0), "100 records");
  EXPECT_THAT(failure_with(UINT64_MAX, 0), HasSubstr("read nonsense"));
  EXPECT_THAT(failure_with(1, 8), HasSubstr("read nonsense"));
}

}  // namespace
}  // namespace hvtrace::test
