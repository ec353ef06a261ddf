// --dsp: <hvtrace/dsp.h> compiled for this machine, and on an emulated RISC-V core.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <hvtrace/dsp.h>
#include <sys/time.h>

#include <cstring>
#include <random>
#include <thread>

#include "demo/qemu_dsp.hpp"
#include "demo/qemu_guest.hpp"
#include "devices/recorder.hpp"
#include "support/needs.hpp"

namespace hvtrace::test {
namespace {

using testing::HasSubstr;

constexpr const char* kDspName = "test DSP";
constexpr size_t kOffset = 0x1180;
constexpr size_t kLineWords = 32;

// The test is the firmware. It sees the shared file only through a write-back cache that never acts by
// itself, so every test fails if a cache hook is missed.
class Dsp : public testing::Test {
 public:
  enum Event : uint8_t { kStep, kTyped, kInvalid };

  void SetUp() override {
    self = this;
    const Fd file{::open((folder / "memory").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)};
    ASSERT_EQ(::ftruncate(file.get(), kOffset + sizeof cache), 0);
    mapping = map_shared(file, kOffset + sizeof cache);
    shared_words = reinterpret_cast<volatile uint32_t*>(mapping.get() + kOffset);
  }

  std::string spec() const { return folder / "memory@0x1180"; }
  volatile hvt_dsp_region& region() const {
    return *reinterpret_cast<volatile hvt_dsp_region*>(shared_words);
  }

  void boot(uint32_t bytes = sizeof cache) {
    origin = continuous_now();
    config.bytes = bytes;
    cache.fill(0xdeadbeef);
    ASSERT_EQ(hvt_dsp_init(&dsp, &config), 1);
  }
  void power_off() const { std::fill_n(shared_words, cache.size(), 0); }

  // Whether it was stored.
  bool step() {
    const auto id = static_cast<uint32_t>(truth.size());
    const Nanos before = continuous_now();
    const int stored = hvt_dsp_write(&dsp, kStep, &id, 1);
    truth.push_back({before, continuous_now()});
    return stored != 0;
  }
  // Answers the host between steps.
  void work(int steps) {
    for (int i = 0; i < steps * 10; ++i) {
      if (i % 10 == 5) step();
      hvt_dsp_poll(&dsp);
      std::this_thread::sleep_for(100us);
    }
  }
  void await_reader() const {
    ASSERT_TRUE(eventually([&] { return region().reader != 0 && region().tail == dsp.head; }));
  }

  // Returns how many steps there are, having checked each one's time.
  size_t check_steps(const Trace& trace) const {
    const std::vector<Record> steps = records_of(trace, kDspName, "test:step");
    for (const Record& record : steps) {
      EXPECT_TRUE(is_within_bound(record, truth.at(static_cast<size_t>(record.numbers.at("id")))));
    }
    return steps.size();
  }

  template <bool ToMemory>
  static void move_lines(const volatile void* start, size_t bytes) {
    const auto first = static_cast<size_t>(static_cast<const volatile uint32_t*>(start) - self->cache.data());
    const size_t end = (first + bytes / 4 + kLineWords - 1) / kLineWords * kLineWords;
    for (size_t word = first / kLineWords * kLineWords; word < end; ++word) {
      if (ToMemory) {
        self->shared_words[word] = self->cache[word];
      } else {
        self->cache[word] = self->shared_words[word];
      }
    }
  }

  static uint32_t mask_alarm(int how) {
    sigset_t alarm;
    sigset_t before;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    ::pthread_sigmask(how, &alarm, &before);
    return sigismember(&before, SIGALRM) == 1 ? SIG_BLOCK : SIG_UNBLOCK;
  }

  static inline Dsp* self = nullptr;
  TempFolder folder;
  Mapping mapping;
  volatile uint32_t* shared_words = nullptr;
  std::array<uint32_t, 1 << 17> cache{};
  Nanos origin{};
  std::array<const char*, 3> events{
      "instant test:step id", "counter test:typed a:int b:float c:bool d:flow absent", "span test:invalid"};
  hvt_dsp_config config{.memory = cache.data(),
                        .name = kDspName,
                        .events = events.data(),
                        .event_count = 2,
                        .ticks =
                            [] {
                              return static_cast<uint64_t>(Int128{(continuous_now() - self->origin).count()} *
                                                           self->config.rate_hz / 1'000'000'000);
                            },
                        .rate_hz = 100'000'000,
                        .clock_bits = 32,
                        .mask_interrupts = [] { return mask_alarm(SIG_BLOCK); },
                        .restore_interrupts = [](uint32_t how) { mask_alarm(static_cast<int>(how)); },
                        .write_back = move_lines<true>,
                        .invalidate = move_lines<false>};
  hvt_dsp dsp{};
  std::vector<Between> truth;
};

TEST_F(Dsp, EventsAreDescribedByTheRegionItself) {
  config.event_count = 3;
  config.clock_bits = 64;
  boot();
  step();
  Recorder recorder({"--dsp", spec()});
  await_reader();
  const std::array<uint32_t, 4> values{static_cast<uint32_t>(-3), std::bit_cast<uint32_t>(1.5F), 8, 42};
  hvt_dsp_write(&dsp, kTyped, values.data(), values.size());
  hvt_dsp_write(&dsp, kInvalid, nullptr, 0);
  work(20);
  const Trace trace = recorder.stop();
  EXPECT_EQ(check_steps(trace), 20U) << "what came before the recording is left out";
  const Record typed = trace.find("test:typed").at(0);
  EXPECT_EQ(typed.numbers, (std::map<std::string, int64_t>{
                               {"a", -3}, {"b", std::bit_cast<int64_t>(1.5)}, {"c", 1}, {"absent", 0}}));
  EXPECT_EQ(typed.flow, 42U);
  EXPECT_EQ(trace.status("host/test DSP").ledger.lost, 1U);
  EXPECT_THAT(recorder.output(), HasSubstr("the event 'span test:invalid' is invalid"));
}

TEST_F(Dsp, InitRefusesWhatCannotWorkAndWritesThenDoNothing) {
  config.bytes = 500;
  EXPECT_EQ(hvt_dsp_init(&dsp, &config), 0);
  EXPECT_FALSE(step());
  config.bytes = 4096;
  config.clock_bits = 0;
  EXPECT_EQ(hvt_dsp_init(&dsp, &config), 0);
  EXPECT_EQ(hvt_dsp_poll(&dsp), 0);
  EXPECT_EQ(region().magic, 0U);
}

TEST_F(Dsp, ACounterMayWrapTwiceWhileItsCoreSleeps) {
  config.rate_hz = 2'000'000'000;
  boot();
  Recorder recorder({"--dsp", spec()});
  await_reader();
  work(20);
  // A period is 2.15 s.
  std::this_thread::sleep_for(4500ms);
  work(20);
  const Trace trace = recorder.stop();
  EXPECT_EQ(check_steps(trace), 40U);
  EXPECT_EQ(trace.status("host/test DSP").clock_breaks, 0U);
  EXPECT_EQ(records_of(trace, kDspName, "hvtrace:stalled").size(), 0U);
}

TEST_F(Dsp, AResetKeepsUnreadRecordsAndAPowerCycleIsFollowed) {
  boot();
  Recorder recorder({"--dsp", spec()});
  await_reader();
  work(20);
  for (int i = 0; i < 5; ++i) step();
  boot();
  work(20);
  await_reader();
  power_off();
  boot();
  for (int i = 0; i < 5; ++i) step();
  await_reader();
  work(20);
  const Trace trace = recorder.stop();
  EXPECT_EQ(check_steps(trace), 70U);
  EXPECT_EQ(trace.status("host/test DSP").ledger.lost, 0U);
  const std::vector<Record> breaks = records_of(trace, kDspName, "hvtrace:clock_break");
  ASSERT_EQ(breaks.size(), 2U);
  for (const Record& found : breaks) EXPECT_EQ(found.texts.at("cause"), "restarted");
}

TEST_F(Dsp, FirmwareMayBootLateAndBeReplaced) {
  Recorder recorder({"--dsp", spec()});
  EXPECT_THAT(recorder.output(), HasSubstr("waiting for a firmware"));
  for (const char* name : {"test DSP one", "test DSP two"}) {
    config.name = name;
    config.rate_hz /= 2;
    boot();
    step();
    await_reader();
    work(10);
    await_reader();
  }
  const Trace trace = recorder.stop();
  EXPECT_EQ(check_steps(trace), 22U);
  EXPECT_EQ(trace.status("host/test DSP two").ledger.written, 11U);
}

TEST_F(Dsp, AnOverrunIsCountedExactly) {
  boot(1024);
  Recorder recorder({"--dsp", spec()});
  await_reader();
  size_t stored = 0;
  for (int burst = 0; burst < 10; ++burst) {
    await_reader();
    for (int i = 0; i < 1000; ++i) stored += step() ? 1U : 0U;
  }
  const Trace trace = recorder.stop();
  EXPECT_LT(stored, truth.size());
  EXPECT_EQ(check_steps(trace), stored);
  EXPECT_EQ(trace.status("host/test DSP").ledger.lost, truth.size() - stored);
  EXPECT_THAT(recorder.output(), HasSubstr("give the firmware a larger region"));
}

TEST_F(Dsp, InterruptsMayTraceInTheMiddleOfAWrite) {
  boot();
  Recorder recorder({"--dsp", spec()});
  await_reader();
  static std::atomic<size_t> interrupts;
  interrupts = 0;
  std::signal(SIGALRM,
              [](int) { interrupts += static_cast<size_t>(hvt_dsp_write(&self->dsp, kTyped, nullptr, 0)); });
  const itimerval often{{0, 200}, {0, 200}};
  const itimerval never{};
  ::setitimer(ITIMER_REAL, &often, nullptr);
  size_t stored = 0;
  while (interrupts < 100) stored += step() ? 1U : 0U;
  ::setitimer(ITIMER_REAL, &never, nullptr);
  const Trace trace = recorder.stop();
  EXPECT_EQ(check_steps(trace), stored);
  EXPECT_EQ(trace.find("test:typed").size(), interrupts);
  EXPECT_EQ(records_of(trace, kDspName, "hvtrace:retrograde").size(), 0U);
  EXPECT_EQ(trace.find("dsp:garbage").size(), 0U);
}

TEST_F(Dsp, GarbageCostsOnlyTheRecordsThatItHits) {
  // Every fourth record is spoilt on its way to memory, each time in another word.
  config.write_back = [](const volatile void* start, size_t bytes) {
    if (start > self->cache.data() + sizeof(hvt_dsp_region) / 4 && self->truth.size() % 4 == 1) {
      auto* record = static_cast<uint32_t*>(const_cast<void*>(start));
      // One change in 16,384 would pass the check.
      do {
        record[self->truth.size() / 4 % 4] += 0x12345678;
      } while (hvt_dsp_header(self->dsp.head, record, 4) == record[0]);
    }
    move_lines<true>(start, bytes);
  };
  boot();
  Recorder recorder({"--dsp", spec()});
  await_reader();
  work(100);
  const Trace trace = recorder.stop();
  EXPECT_EQ(check_steps(trace), 75U);
  EXPECT_EQ(trace.status("host/test DSP").ledger.lost, 25U);
  EXPECT_THAT(recorder.output(), HasSubstr("were garbage"));
}

TEST_F(Dsp, ARegionFullOfNoiseHarmsNothingAndTheNextBootIsTraced) {
  boot(4096);
  Recorder recorder({"--dsp", spec()});
  await_reader();
  std::mt19937 random(7);
  for (int round = 0; round < 300; ++round) {
    // First the ring and the state, then the host's words, then the description too.
    const size_t word = random() % (round < 200 ? 1024 : 72);
    if (round >= 200 || (word >= 32 && word != 64)) shared_words[word] = static_cast<uint32_t>(random());
    if (round < 200) shared_words[32 + random() % 4] = static_cast<uint32_t>(random());
    if (round < 200) step();
    hvt_dsp_poll(&dsp);
    // A false answer must not become a clock sample.
    if (round % 2 == 0) region().answer_ticks[0] = static_cast<uint32_t>(random());
    std::this_thread::sleep_for(1ms);
    if (round == 199) {
      step();
      await_reader();
    }
  }
  power_off();
  config.name = "sound DSP";
  boot();
  ASSERT_TRUE(recorder.shows("test DSP: "));
  await_reader();
  work(10);
  const Trace trace = recorder.stop();
  EXPECT_GT(check_steps(trace), 0U);
  EXPECT_EQ(records_of(trace, "sound DSP", "test:step").size(), 10U);
}

TEST_F(Dsp, BadArgumentsGetOneLineAndLeaveTheOutputAlone) {
  const auto refusal = [&](const std::string& argument, int status) {
    const Finished finished =
        run_hvtrace({"record", "--no-kernel", "-d", "1ms", "-o", folder / "out.hvt", "--dsp", argument});
    EXPECT_EQ(finished.status, status) << argument;
    EXPECT_EQ(std::ranges::count(finished.errors, '\n'), 1) << finished.errors;
    EXPECT_FALSE(read_file(folder / "out.hvt"));
    return finished.errors;
  };
  EXPECT_THAT(refusal(folder / "absent", 1), HasSubstr("cannot open"));
  EXPECT_THAT(refusal(folder / "memory@3", 2), HasSubstr("multiple of 4"));
  EXPECT_THAT(refusal(folder / "memory@0x1000000", 1), HasSubstr("too few"));
  boot();
  {
    Recorder first({"--dsp", spec()});
    EXPECT_THAT(refusal(spec(), 1), HasSubstr("one reader"));
    first.stop();
  }
  region().ring_words = 1 << 24;
  EXPECT_THAT(refusal(spec(), 1), HasSubstr("ends before its ring"));
  region().version = 2;
  EXPECT_THAT(refusal(spec(), 1), HasSubstr("has layout 2"));
}

TEST_F(Dsp, MemoryWithNoFirmwareIsNeverWritten) {
  std::fill_n(shared_words, 1000, 0x55555555);
  const std::optional<std::string> before = read_file(folder / "memory");
  const Finished finished =
      run_hvtrace({"record", "--no-kernel", "-d", "200ms", "-o", folder / "out.hvt", "--dsp", spec()});
  EXPECT_THAT(finished.errors, HasSubstr("no firmware set up"));
  EXPECT_TRUE(read_file(folder / "memory") == before);
}

// Host submit <= DSP begin <= DSP end <= host completion, within bounds.
void check_blocks(const Trace& trace, const std::string& machine, size_t count) {
  const std::array stages{
      trace.find("audio:submit", EventKind::kBegin), trace.find(machine + "/audio:filter", EventKind::kBegin),
      trace.find(machine + "/audio:filter", EventKind::kEnd), trace.find("audio:complete")};
  for (const auto& stage : stages) ASSERT_EQ(stage.size(), count);
  for (size_t block = 0; block < count; ++block) {
    EXPECT_EQ(stages[1][block].flow, stages[0][block].flow);
    for (size_t stage = 1; stage < stages.size(); ++stage) {
      const Record& earlier = stages[stage - 1][block];
      const Record& later = stages[stage][block];
      EXPECT_LE(earlier.time - earlier.error, later.time + later.error) << block << " " << later.name;
    }
  }
}

class RiscV : public testing::Test {
 protected:
  void SetUp() override {
    NEEDS_PROGRAM("qemu-system-riscv32");
    NEEDS_PROGRAM("clang");
    NEEDS_PROGRAM("ld.lld");
  }

  TempFolder folder;
};

TEST_F(RiscV, EveryBlockOfTheDemoIsInOrderAcrossAWrapAndAReset) {
  const Finished demo = run_hvtrace({"demo", "--dsp", "-o", folder / "demo.hvt"});
  ASSERT_EQ(demo.status, 0) << demo.errors;
  const Trace trace(folder / "demo.hvt");
  EXPECT_EQ(trace.inconsistencies(), "");
  ASSERT_NO_FATAL_FAILURE(check_blocks(trace, "host", 200));

  // The reset came between blocks, and so did a wrap after it.
  const Record boot = trace.find("audio:boot").back();
  const Record last = trace.find("audio:heartbeat").back();
  EXPECT_GT(boot.time, trace.find("audio:filter").front().time);
  EXPECT_LT(last.numbers.at("timer"), boot.numbers.at("timer"));
  EXPECT_LT(last.time - Nanos{last.numbers.at("timer") * 100}, trace.find("audio:filter").back().time);
  const SourceStatus& status = trace.status("host/audio DSP");
  EXPECT_EQ(status.clock_breaks, 1U);
  EXPECT_EQ(status.ledger.written, status.ledger.produced);
  EXPECT_LT(status.median_error, 50ms);
}

// Three clocks in a chain: the core's, the guest's and the host's.
TEST_F(RiscV, AGuestReadsTheCoreThroughAPciResource) {
  NEEDS_PROGRAM("qemu-system-x86_64");
  NEEDS_PROGRAM("busybox");
  const QemuDsp core;
  const Fd script{::open((folder / "follow").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0700)};
  write_all(script.get(),
            "#!/bin/sh\nexec hvtrace-dsp --dsp /sys/bus/pci/devices/0000:00:10.0/resource2@0x10000\n");
  const GuestImage image(folder.path(), {"--file", built("bin/hvtrace-dsp") + "=/bin/hvtrace-dsp", "--file",
                                         folder / "follow=/services/follow"});
  const QemuGuest guest(
      image, {.extra = {"-object", "memory-backend-file,id=dsp,size=16M,share=on,mem-path=" + core.memory(),
                        "-device", "ivshmem-plain,memdev=dsp,addr=0x10"}});
  Recorder recorder({"--live", "--vm", "guest=unix:" + guest.agent_socket()});
  ASSERT_TRUE(recorder.shows("audio:heartbeat")) << guest.console();
  ASSERT_EQ(run({built("lib/hvtrace/demo-audio"), core.memory(), "40"}).status, 0);
  check_blocks(recorder.stop(), "guest", 40);
}

TEST_F(RiscV, AHungCoreIsNotedAndHoldsNobodyUp) {
  QemuDsp core;
  Recorder recorder({"--live", "--dsp", core.trace_region()});
  ASSERT_TRUE(recorder.shows("audio:heartbeat"));
  core.process().signal(SIGSTOP);
  // The live stream goes on.
  EXPECT_TRUE(recorder.shows("dsp:silent"));
  std::this_thread::sleep_for(1500ms);
  core.process().signal(SIGCONT);
  EXPECT_TRUE(recorder.shows("dsp:answering"));
  const Trace trace = recorder.stop();
  EXPECT_EQ(records_of(trace, "audio DSP", "hvtrace:stalled").size(), 0U);
  EXPECT_EQ(trace.status("host/audio DSP").ledger.lost, 0U);
}

}  // namespace
}  // namespace hvtrace::test
