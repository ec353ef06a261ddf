#include <random>

#include "file/trace_writer.hpp"
#include "import/spool.hpp"
#include "record/batch_builder.hpp"
#include "samples.hpp"
#include "scratch.hpp"

namespace hvtrace::test {
namespace {

using Import = Scratch;

// Version 6, with one CPU and one event, 100 ticks into its page.
std::string trace_dat_file(const std::string& options) {
  return trace_dat_of("demo", {event_format("tick", 7, format_field("u32 n", 8, 4))}, "9 app\n", options,
                      u64({1000, 16}) + u32({3 | 100 << 5, 7, 9, 42}));
}
std::string option(uint16_t id, const std::string& data) {
  return pack<uint16_t>({id}) + u32({static_cast<uint32_t>(data.size())}) + data;
}

TEST_F(Import, JsonLinesComeBackAsTheyWere) {
  put("a", kLines);
  EXPECT_EQ(merge("--input a").status("host/kernel").ledger.lost, 9U);
  EXPECT_EQ(output("hvtrace dump t.hvt --format jsonl"), kLines);
  EXPECT_EQ(output("hvtrace merge -o u.hvt --input t.hvt && hvtrace dump u.hvt --format jsonl"), kLines);
}

TEST_F(Import, OurOwnTracesAreMergedInPlaceWithTheirNamesAtTheRightTimes) {
  constexpr int64_t kRecords = 9000;
  for (const int32_t tid : {1, 2}) {
    TraceWriter file{OutputFile(folder / (std::to_string(tid) + ".hvt"))};
    BatchBuilder out(file);
    out.define(MachineInfo{kHostMachine, "host"});
    out.define(SourceInfo{.name = "app" + std::to_string(tid)});
    out.define(LaneInfo{});
    out.define(SchemaInfo{{}, {"t", "e", EventKind::kInstant, {{"id"}}}});
    for (Word id = 0; id < kRecords; ++id) {
      if (id % 3000 == 0) {
        out.flush();
        out.define(ThreadInfo{{}, {Tid{tid}, Pid{tid}, "from" + std::to_string(id)}});
      }
      const Event event{id * 10us, 0ns, &id, {}, {}, Tid{tid}, 1};
      out.write({&event, 1});
    }
    out.define(ThreadInfo{{}, {Tid{tid}, Pid{tid}, "last"}});
    out.define(
        SourceStatus{.ledger = {.produced = kRecords, .written = kRecords}, .ending = Ending::kStopped});
    out.finish();
  }
  // With --match, each input is read twice.
  for (const std::string alignment : {"--offset 5us", "--match id"}) {
    const std::string names = output("TMPDIR=/nowhere hvtrace merge -o t.txt -i 1.hvt -i 2.hvt " + alignment +
                                     " && grep -o '[a-z0-9]*-2 ' t.txt | uniq -c | tr -s ' \\n' ' '");
    EXPECT_EQ(names, " 3000 from0-2 3000 from3000-2 3000 last-2 ") << alignment;
  }
  const Trace trace = merge("-i 1.hvt -i 2.hvt --offset 0");
  ASSERT_EQ(std::ssize(trace.records), 2 * kRecords);
  EXPECT_EQ(trace.status("host/app2").ledger.written, uint64_t{kRecords});
}

TEST_F(Import, TextAsPeopleSaveItReadsAlikeAndBadLinesAreNumbered) {
  put("a",
      "\xEF\xBB\xBF{\"ts\":2,\"name\":\"x\"}\r\n\r\n{\"ts\":1.5,\"name\":\"y\"}\r\n{\"ts\":1,\"name\":"
      "\"z\"}");
  EXPECT_THAT(shell("hvtrace merge -o t.hvt --input a").errors, HasSubstr("line 3: its \"ts\" is '1.5'"));
  EXPECT_EQ(merge("--input a").records.at(0).name, "z");
  put("b", std::string("*** Booting ***\r\n\r\n") + kLog);
  EXPECT_EQ(merge("--input b").find("log:dsp").at(1).time, 2250ms);
}

TEST_F(Import, ChromeJsonMayBeGzippedUnsortedAndUnterminated) {
  put("a", kChrome);
  output("gzip a");
  const Trace trace = merge("--input a.gz");
  ASSERT_EQ(trace.records.size(), 3U);
  EXPECT_EQ(trace.records[0].time, 1001ns);
  EXPECT_EQ(trace.records[1].duration, 6us);
  EXPECT_EQ(trace.records[1].texts.at("a.b"), "[1]");
  EXPECT_EQ(trace.records[2].name, "outer");
  put("b",
      R"({"traceEvents":[{"ph":"X","name":"k","ts":0.001,"dur":1}],"baseTimeNanoseconds":1700000000000000000})");
  EXPECT_EQ(merge("--input b").records.at(0).time.count(), 1700000000000000001);
}

TEST_F(Import, BinaryFormatsAreRecognizedAndKeepTheirLosses) {
  put("f", fxt_file());
  const Trace fxt = merge("--input f");
  EXPECT_EQ(fxt.find("work").at(0).duration, 3ms);
  EXPECT_EQ(fxt.find("hvtrace:lost").size(), 1U);
  put("k", kdebug_file(1));
  EXPECT_THAT(refusal("hvtrace merge -o t.hvt --input k"), HasSubstr("--rate"));
  const Trace kdebug = merge("--input k --rate 24MHz");
  EXPECT_EQ(kdebug.find("bsd:*", EventKind::kEnd).at(0).time, 2us);
  EXPECT_EQ(kdebug.find("hvtrace:*").size(), 2U);
  put("z", ktrace_file());
  const Trace ktrace = merge("--input z");
  EXPECT_EQ(ktrace.find("sched:sched_switch").at(0).numbers.at("next_pid"), 9);
  EXPECT_EQ(ktrace.find("probe:poke").at(0).time, 7us);
}

TEST_F(Import, ATraceDatGuestFollowsItsHostOrIsRefused) {
  put("host",
      trace_dat_file(option(11, u64({1})) + option(13, padded("web", 4) + u64({2}) + u32({1, 0, 117}))));
  put("guest",
      trace_dat_file(option(11, u64({2})) + option(12, u64({1}) + u32({0, 1, 1}) + u64({0, 500, 1}))));
  put("adrift", trace_dat_file(option(11, u64({2}))));
  put("lzma", padded("\x17\x08\x44tracing7", 13) + "\x08" + u32({4096}) + padded("lzma", 64));
  SKIP_UNLESS(shell("hvtrace merge -o t.hvt --input host").errors.find("built without") == std::string::npos,
              "no libtracecmd");
  const Trace trace = merge("--input host --input guest");
  EXPECT_EQ(trace.find("web/demo:tick").at(0).time, 1600ns);
  EXPECT_EQ(trace.catalog.vcpus().at(0).thread, Tid{117});
  EXPECT_THAT(refusal("hvtrace merge -o t.hvt --input host --input adrift"), HasSubstr("no time shift"));
  EXPECT_THAT(refusal("hvtrace merge -o t.hvt --input lzma"), HasSubstr("compressed with lzma"));
}

TEST_F(Import, OptionsAlignAnInputAndNothingIsGuessed) {
  put("a", kLog);
  put("b", "250 x\n4 y\n");
  const std::string both = "--input a --input b --pattern '(?P<ts>[0-9]+) (?P<name>.)' --bits 8 ";
  EXPECT_THAT(refusal("hvtrace merge -o t.hvt " + both), HasSubstr("--rate"));
  EXPECT_THAT(refusal("hvtrace merge -o t.hvt " + both + "--rate 1kHz"), HasSubstr("--offset"));
  EXPECT_EQ(merge(both + "--rate 1kHz --offset -10ms").find("log:y").at(0).time, 250ms);
  EXPECT_EQ(merge(both + "--sync 240=1s --sync 280=3s").find("log:y").at(0).time, 2s);
}

TEST_F(Import, MatchFindsOffsetAndDriftWithAnHonestBound) {
  std::string client;
  std::string server;
  const auto line = [](int64_t time, const std::string& name, int64_t id) {
    return "{\"ts\":" + std::to_string(time) + ",\"name\":\"" + name +
           "\",\"args\":{\"id\":" + std::to_string(id) + "}}\n";
  };
  const auto served = [](int64_t id) { return id * 50'000'000 + 10'000 + id * 7919 % 30'000; };
  for (int64_t id = 0; id < 200; ++id) {
    client += line(id * 50'000'000, "send", id) + line(id * 50'000'000 + 50'000, "reply", id);
    server += line(7'000'000'000 + served(id) + served(id) / 5000, "serve", id);
  }
  put("a", client);
  put("b", server);
  const Trace trace = merge("--match id --input a --input b --machine far");
  ASSERT_EQ(trace.find("serve").size(), 200U);
  for (const Record& record : trace.find("serve")) {
    EXPECT_LE(std::abs(record.time.count() - served(record.numbers.at("id"))), record.error.count());
    EXPECT_LT(record.error, 60us);
  }
  EXPECT_NEAR(static_cast<double>(trace.status("far/b").drift_ppb), 200'000, 3000);
}

TEST_F(Import, SamplesHaveTheirKnownCounts) {
  NEEDS_SHARED("samples");
  EXPECT_EQ(merge("--input $S/trace-dat/arm_sched_v6.dat").find("sched:sched_switch").size(), 755U);
  const Trace ctf = merge("--input $S/ctf/multi-domains");
  EXPECT_EQ(ctf.records.size() - ctf.find("hvtrace:*").size(), 4272U);
  EXPECT_EQ(ctf.status("*/kernel").ledger.lost + ctf.status("*/ust").ledger.lost, 728U);
  const Trace alexnet = merge("--input $S/chrome-json/alexnet.json.gz");
  EXPECT_EQ(alexnet.find("*", EventKind::kSpan).size(), 868U);
  EXPECT_EQ(alexnet.find("kernel:*").size(), 79U);
  EXPECT_NE(alexnet.find("kernel:*").at(0).flow, 0U);
  EXPECT_EQ(merge("--input $S/chrome-json/cuda_multi_stream.json.gz").find("*", EventKind::kSpan).size(),
            57U);
  EXPECT_EQ(merge("--input $S/fxt/trace.fxt").find("*", EventKind::kBegin).size(), 17296U);
  const Trace kdebug = merge("--input $S/kdebug/*.bin");
  EXPECT_EQ(kdebug.status("*").ledger.written, 15552U);
  EXPECT_EQ(kdebug.find("hvtrace:retrograde").size(), 1U);
}

TEST_F(Import, TheKvmSamplesLineUpByThemselves) {
  NEEDS_SHARED("samples");
  const Trace trace = merge(
      "-o t.pftrace --input $S/trace-dat/kvm-host.dat --rate 2596.118MHz --input $S/trace-dat/kvm-guest.dat");
  EXPECT_EQ(trace.status("host/kernel").ledger.written, 10616U);
  EXPECT_EQ(trace.find("kvm:kvm_exit").size(), 3227U);
  EXPECT_THAT(output("hvtrace report t.hvt --json"), HasSubstr(R"("checked":4751,"outside":0)"));
  NEEDS_PROGRAM("node");
  EXPECT_THAT(output("$QUERY t.pftrace 'select count(distinct ifnull(machine_id, 0)) from thread'"),
              HasSubstr("\n2\n"));
}

TEST(Spool, SortsStablyThroughManyRuns) {
  import::Spool spool(1024);
  std::vector<std::pair<int64_t, Word>> expected;
  for (Word i = 0; i < 5000; ++i) {
    expected.emplace_back(static_cast<int64_t>(i * 7919 % 101) - 50, i);
    spool.add({import::Stamp{expected.back().first}}, {&i, 1});
  }
  spool.seal();
  spool.rewind();
  std::vector<std::pair<int64_t, Word>> read;
  for (auto piece = spool.next(); !piece.empty(); piece = spool.next()) {
    for (const Event& record : piece) read.emplace_back(record.time.count(), record.payload[0]);
  }
  std::sort(expected.begin(), expected.end());
  EXPECT_EQ(read, expected);
}

}  // namespace
}  // namespace hvtrace::test
