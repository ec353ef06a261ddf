// Stacks on the link, in files and as folded text, and the reading of untrusted programs.
#include <fcntl.h>
#include <gmock/gmock.h>

#include <fstream>
#include <random>

#include "base/error.hpp"
#include "export/outputs.hpp"
#include "file/trace_file.hpp"
#include "machines/machine_feed.hpp"
#include "model/stacks.hpp"
#include "record/batch_builder.hpp"
#include "sources/profile/elf_image.hpp"
#include "sources/profile/process_table.hpp"
#include "support/programs.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {
namespace {

std::string long_stack(size_t number) { return std::to_string(number).append(3900, 'x'); }

std::vector<std::string> stacks_in(const Chunk& chunk) {
  std::vector<std::string> stacks;
  for (size_t at = 0; at < chunk.words.size(); at += RecordHeader::unpack(chunk.words[at + 1]).words)
    stacks.emplace_back(Event{.payload = &chunk.words[at + kHeaderWords]}.text(sample_schema(), 1));
  return stacks;
}

TEST(StackLink, AStackIsSentOnce) {
  SampleEncoder encoder;
  size_t sent = 0;
  for (uint32_t i = 0; i < 1000; ++i) {
    encoder.add({.lane = LocalLaneId{i / 300}}, Ticks{i}, Tid{1}, long_stack(i % 3));
    if (i % 7 != 0) continue;
    for (const wire::Samples& message : encoder.take()) sent += message.stacks.size();
  }
  EXPECT_EQ(sent, 3U);
}

TEST(StackLink, EachSampleKeepsItsStackThoughTheTableFills) {
  std::mt19937 random(1);
  SampleEncoder encoder;
  std::vector<std::string> sent;
  for (uint32_t i = 0; i < 5000; ++i)
    encoder.add({.lane = LocalLaneId{i / 999}}, Ticks{i}, Tid{1},
                sent.emplace_back(long_stack(random() % 2000)));
  encoder.add_lost({}, 5);

  SampleDecoder decoder(SIZE_MAX);
  std::vector<std::string> received;
  size_t beginnings = 0;
  uint64_t lost = 0;
  for (const wire::Samples& message : encoder.take()) {
    beginnings += message.first_stack == 0 ? 1 : 0;
    auto arrived = std::get<wire::Samples>(wire::decode_reports(wire::encode(message)).at(0));
    const Chunk chunk = decoder.decode(arrived, 0ns).chunk;
    std::ranges::copy(stacks_in(chunk), std::back_inserter(received));
    lost += chunk.lost;
  }
  EXPECT_GT(beginnings, 1U);
  EXPECT_TRUE(received == sent);
  EXPECT_EQ(lost, 5U);
}

TEST(StackLink, WhatGoesPastALimitBreaksTheProtocol) {
  const std::vector<wire::Samples> cases{
      {.first_stack = 1},
      {.stacks = {"a"}, .samples = {{.stack = 1}}},
      {.stacks = {std::string(kMaxStringBytes + 1, 'x')}},
      {.stacks = std::vector<std::string>(kLinkStackBytes / 32)},
      {.stacks = {"a"}, .samples = std::vector<wire::Sample>(kSamplesInAMessage + 1)}};
  for (wire::Samples samples : cases)
    EXPECT_THROW(SampleDecoder(SIZE_MAX).decode(samples, 0ns), ProtocolError);
}

TEST(StackLink, AFloodOfLongStacksCountsAsLost) {
  SampleDecoder decoder(10'000);
  for (const Nanos now : {0s, 1s}) {
    wire::Samples samples{.stacks = {std::string(1000, 'x')}, .samples = std::vector<wire::Sample>(100)};
    const Chunk chunk = decoder.decode(samples, now).chunk;
    EXPECT_EQ(chunk.count, 10U);
    EXPECT_EQ(chunk.lost, 90U);
  }
}

class GuestNames : public testing::Test {
 protected:
  void tell(ThreadName thread, Nanos now = 1s) {
    wire::Report report = wire::ThreadNames{{std::move(thread)}};
    feed.handle(report, now);
  }
  const ThreadName* known(int tid) const { return engine.catalog().thread(guest, Tid{tid}); }

  Fanout nowhere;
  MergeEngine engine{{}, nowhere, {1s}};
  MachineId host = engine.add_machine("host");
  MachineId guest = engine.add_machine("guest");
  Allowances allowances{1000};
  MachineFeed feed{engine, allowances, guest, engine.add_clock({ClockOwner::kSource}, kHostClock), 1s};
};

TEST_F(GuestNames, ACgroupIsCutAndCountsInTheAllowance) {
  const std::string cgroup(100'000, 'c');
  tell({Tid{1}, Pid{1}, "first", Pid{0}, cgroup});
  EXPECT_EQ(known(1)->cgroup.size(), 512U);
  tell({Tid{2}, Pid{2}, "second", Pid{1}, "/"});
  tell({Tid{2}, Pid{2}, "moved", Pid{1}, cgroup});
  EXPECT_EQ(*known(2), (ThreadName{Tid{2}, Pid{2}, "moved", Pid{1}, ""}));

  tell({Tid{1}, kNoPid, ""});
  tell({Tid{2}, Pid{2}, "moved", Pid{1}, cgroup}, 10s);
  EXPECT_EQ(known(1), nullptr);
  EXPECT_EQ(known(2)->cgroup.size(), 512U);
}

TEST_F(GuestNames, ANameAloneKeepsTheParentAndCgroupOfTheSameProcess) {
  tell({Tid{2}, Pid{2}, "sh", Pid{1}, "/a"});
  tell({Tid{2}, Pid{2}, "ls"});
  EXPECT_EQ(*known(2), (ThreadName{Tid{2}, Pid{2}, "ls", Pid{1}, "/a"}));
  tell({Tid{2}, Pid{7}, "new"});
  EXPECT_EQ(*known(2), (ThreadName{Tid{2}, Pid{7}, "new"}));
}

TEST(GuestDisks, AreCutInNumberAndInName) {
  const SystemInfo kept = bounded({"6.1", "x86_64", 1, {5000, {DiskId{7}, std::string(100, 'd')}}});
  ASSERT_EQ(kept.disks.size(), 1024U);
  EXPECT_EQ(kept.disks.back().name, std::string(32, 'd'));
  EXPECT_EQ(kept.disks.back().disk, DiskId{7});
}

class StackFile : public testing::Test {
 protected:
  static constexpr SchemaId kSample{0};
  static constexpr SchemaId kSwitch{1};

  StackFile() {
    for (const Definition& definition : std::vector<Definition>{
             TraceInfo{}, MachineInfo{{}, "host"}, SourceInfo{{}, {}, "profile"}, LaneInfo{},
             SchemaInfo{kSample, sample_schema()},
             SchemaInfo{kSwitch, {"sched", "sched_switch", EventKind::kInstant, sample_schema().fields}},
             ThreadInfo{{}, {Tid{1}, Pid{1}, "a;b 1\n"}}, ThreadInfo{{}, {Tid{2}, Pid{1}, "worker"}}})
      writer.define(definition);
  }
  void put(Nanos time, std::string_view stack, SchemaId schema = kSample, Route route = Route::kOrdered) {
    EventBuffer one;
    one.push({time, 0ns, nullptr, {}, schema, Tid{2}, 0, route}, std::array<Value, 2>{1000, stack});
    route == Route::kOrdered ? writer.write(one.events()) : writer.write_side(one.events());
  }
  // How often a text is in the file, once its blocks are unpacked.
  size_t times_stored(const std::string& text) const {
    hvt::BlockFile file(path);
    std::string content;
    size_t count = 0;
    for (const hvt::IndexEntry& block : file.blocks()) {
      EXPECT_TRUE(file.read(block, content));
      for (size_t at = 0; (at = content.find(text, at)) != std::string::npos; ++at) ++count;
    }
    return count;
  }
  std::string folded(const Words& options) const {
    const Finished finished = run_hvtrace(Words{"export", path, "-o", folder / "t.folded"} + options);
    EXPECT_EQ(finished.status, 0);
    return read_file(folder / "t.folded").value() + finished.errors;
  }

  TempFolder folder;
  std::string path = folder / "t.hvt";
  Outputs outputs{{path}};
  BatchBuilder writer{outputs.sink()};
};

TEST_F(StackFile, AStackIsHeldOnceAndComesBackWithEachSample) {
  const Words stacks{"leaf < caller", "#0", "", "#9", "other"};
  for (size_t i = 0; i < 100; ++i) {
    put(Nanos{i}, stacks[i % stacks.size()], kSample, i % 7 == 3 ? Route::kLate : Route::kOrdered);
    if (i % 10 == 0) writer.flush();
  }
  writer.finish();
  EXPECT_EQ(times_stored("leaf < caller"), 1U);
  const Trace trace(path);
  ASSERT_EQ(trace.records.size(), 100U);
  for (size_t i = 0; i < 100; ++i) {
    EXPECT_EQ(trace.records[i].texts.at("stack"), stacks[i % stacks.size()]);
    EXPECT_EQ(trace.records[i].numbers.at("period_ns"), 1000);
  }
}

TEST_F(StackFile, StacksBeyondTheTableStayInTheirSamples) {
  constexpr size_t kCount = 9000;
  for (size_t i = 0; i < kCount; ++i) put(Nanos{i}, long_stack(i));
  put(Nanos{kCount}, long_stack(kCount - 1));
  writer.finish();
  EXPECT_EQ(times_stored(long_stack(kCount - 1)), 2U);
  const Trace trace(path);
  ASSERT_TRUE(trace.complete);
  for (size_t i = 0; i < kCount; ++i) ASSERT_EQ(trace.records.at(i).texts.at("stack"), long_stack(i));
}

TEST_F(StackFile, ACutHasTheStacksOfItsOwnSamples) {
  for (int second = 0; second < 4; ++second) {
    put(second * 1s, second == 0 ? "early" : "steady");
    writer.flush();
  }
  writer.finish();
  const std::string whole = std::exchange(path, folder / "cut.hvt");
  ASSERT_EQ(run_hvtrace({"export", whole, "-o", path, "--from", "1.5s"}).status, 0);
  EXPECT_EQ(times_stored("early"), 0U);
  EXPECT_EQ(folded({}), "host;a:b_1\\n;steady 2\n");
}

TEST_F(StackFile, FoldedLinesKeepTheirFormatAndFollowTheOptions) {
  put(1s, "schedule < sleep", kSwitch);
  put(2s, "in;ner\r\n 5 < \xff < main");
  put(3s, "work < main");
  put(4s, "work < main");
  writer.finish();
  const std::string start = "host;a:b_1\\n;";
  EXPECT_EQ(folded({}), start + "main;work 2\n" + start + "main;\xef\xbf\xbd;in:ner\\u000d\\n_5 1\n");
  EXPECT_EQ(folded({"--from", "2.5s", "--to", "3.5s"}), start + "main;work 1\n");
  EXPECT_EQ(folded({"--where", "args.stack ~ \"work*\""}), start + "main;work 2\n");
  EXPECT_EQ(folded({"-e", "sched:*"}), start + "sleep;schedule 1\n");
  EXPECT_THAT(folded({"--to", "0.5s"}), testing::HasSubstr("no record has a stack; record with --profile"));
}

TEST(FunctionNames, AreDemangledWithoutParameters) {
  EXPECT_EQ(function_name("memcpy@@GLIBC_2.14"), "memcpy");
  EXPECT_EQ(function_name("_ZNK1a1bclEPFviE"), "a::b::operator()");
  EXPECT_EQ(function_name("_ZN12_GLOBAL__N_14workEi.cold"), "(anonymous namespace)::work");
  EXPECT_EQ(function_name("_Znot a name"), "_Znot a name");
  EXPECT_EQ(function_name(std::string(5000, 'x')).size(), 200U);
}

// Each parameter is a template of the one before it, twice. Demangled, it would take terabytes.
TEST(FunctionNames, OneThatWouldExplodeStaysMangled) {
  std::string symbol = "_Z1f1aIiiE";
  for (const char last : std::string_view("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"))
    symbol += std::string("S_IS") + last + "_S" + last + "_E";
  EXPECT_EQ(function_name(symbol), symbol.substr(0, 200));
}

std::set<std::string> functions_in(const std::string& path, size_t max_bytes) {
  const ElfImage image(Fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC)), max_bytes);
  EXPECT_LT(image.bytes(), max_bytes + 4096);
  std::set<std::string> names;
  for (uint64_t offset = 0; offset < 8192; offset += 8) names.insert(image.describe(offset).function);
  return names;
}

TEST(ElfImage, TablesPastTheLimitAreNotRead) {
  EXPECT_TRUE(functions_in(built("tests/hot-app"), 1 << 20).contains("planted::compute"));
  EXPECT_EQ(functions_in(built("tests/hot-app"), 100), std::set<std::string>{""});
}

TEST(ElfImage, ADamagedProgramStaysWithinTheLimit) {
  const TempFolder folder;
  const std::string whole = read_file(built("tests/hot-app")).value();
  std::mt19937 random(1);
  size_t still_named = 0;
  for (int round = 0; round < 200; ++round) {
    std::string bytes = whole;
    for (int change = 0; change < round; ++change)
      bytes[random() % bytes.size()] = static_cast<char>(random());
    if (round % 10 == 9) bytes.resize(random() % bytes.size());
    std::ofstream(folder / "program", std::ios::binary) << bytes;
    still_named += functions_in(folder / "program", 1 << 16).count("main");
  }
  EXPECT_GT(still_named, 0U);
  EXPECT_LT(still_named, 200U);
}

TEST(ProcessTable, ANewMappingReplacesWhatItCoversAndAChildHasItsOwn) {
  // No process has these ids, so /proc adds nothing.
  constexpr Pid kParent{INT32_MAX};
  constexpr Pid kChild{INT32_MAX - 1};
  ProcessTable table;
  const auto place = [&](Pid pid, uint64_t address) -> std::string {
    const CodeRegion* region = table.sampled(pid, Tid{raw(pid)}).region_at(address);
    return region == nullptr ? ""
                             : region->file->path + std::to_string(address - region->start + region->offset);
  };
  table.mapped(kParent, {100, 400, 1000}, {"a", 1, 1});
  table.forked(kChild, Tid{raw(kChild)}, kParent, Tid{raw(kParent)});
  table.mapped(kParent, {200, 300, 0}, {"b", 1, 2});
  EXPECT_THAT((Words{place(kParent, 99), place(kParent, 199), place(kParent, 200), place(kParent, 300),
                     place(kParent, 400), place(kChild, 200)}),
              testing::ElementsAre("", "a1099", "b0", "a1200", "", "a1100"));
  table.executed(kChild);
  EXPECT_EQ(place(kChild, 200), "");
}

}  // namespace
}  // namespace hvtrace::test
