// The link to a real agent on this machine, through a relay that misbehaves. Both ends read the same clock,
// so every record's true time is known.
#include <poll.h>

#include <atomic>
#include <filesystem>
#include <random>

#include "base/text.hpp"
#include "base/unix_socket.hpp"
#include "machines/guest_clock.hpp"
#include "support/simulated_guests.hpp"
#include "vm/fixture.hpp"
#include "wire/frame.hpp"

namespace hvtrace::test {
namespace {

class Relay {
 public:
  enum class Fault : uint8_t { kNone, kFlipBits, kCutMidFrame, kSilence, kHangUp };

  // With `greeting`, it is a hypervisor's vsock socket, and expects that line first.
  Relay(const std::string& path, std::string agent, std::string greeting = {})
      : listener_(listen_unix(path, SOCK_STREAM)),
        agent_(std::move(agent)),
        greeting_(std::move(greeting)),
        thread_([this](const std::stop_token& stop) {
          while (!stop.stop_requested()) serve(stop);
        }) {}

  std::atomic<Fault> fault = Fault::kNone;

 private:
  void serve(const std::stop_token& stop) {
    pollfd waiting{listener_.get(), POLLIN, 0};
    if (::poll(&waiting, 1, 20) <= 0) return;
    const Fd host{::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)};
    std::string line(greeting_.size(), '\0');
    if (!line.empty() && (::recv(host.get(), line.data(), line.size(), MSG_WAITALL) < 0 || line != greeting_))
      return;
    if (!line.empty()) ::send(host.get(), "OK 1073741824\n", 14, MSG_NOSIGNAL);
    const Fd guest = connect_unix(agent_, SOCK_STREAM);
    std::array ends{pollfd{host.get(), POLLIN, 0}, pollfd{guest.get(), POLLIN, 0}};
    while (guest && !stop.stop_requested() && fault != Fault::kHangUp) {
      ::poll(ends.data(), 2, 20);
      if ((ends[0].revents != 0 && !pass(host, guest)) || (ends[1].revents != 0 && !pass(guest, host)))
        return;
    }
    if (fault == Fault::kHangUp) fault = Fault::kNone;
  }

  bool pass(const Fd& from, const Fd& to) {
    std::array<char, 8192> bytes;
    ssize_t size = ::read(from.get(), bytes.data(), bytes.size());
    if (size <= 0) return false;
    if (fault == Fault::kSilence) return true;
    if (fault == Fault::kFlipBits && random_() % 20 == 0)
      bytes.at(random_() % static_cast<size_t>(size)) ^= 4;
    if (fault == Fault::kCutMidFrame && size > 1000) {
      size /= 4;
      fault = Fault::kSilence;
    }
    return ::send(to.get(), bytes.data(), static_cast<size_t>(size), MSG_NOSIGNAL) >= 0;
  }

  Fd listener_;
  std::string agent_;
  std::string greeting_;
  std::mt19937 random_{1};
  std::jthread thread_;
};

class Link : public VmTest {
 protected:
  void SetUp() override { start_agent(); }
  void start_agent() {
    agent.emplace(Words{built("bin/hvtrace-agent"), "--listen", "unix:" + socket, "--source-socket",
                        folder / "sources"});
    ASSERT_TRUE(eventually([&] { return static_cast<bool>(connect_unix(socket, SOCK_STREAM)); }));
  }
  void start_app(int ticks) {
    app.emplace(Words{built("tests/traced-app"), "steady", std::to_string(ticks)},
                Words{"HVTRACE_SOCKET=" + folder / "sources"});
  }
  static void expect_every_tick_once(const Trace& trace, size_t count) {
    const auto ticks = trace.find("g/app:tick");
    ASSERT_EQ(ticks.size(), count);
    for (size_t i = 0; i < count; ++i) {
      ASSERT_EQ(ticks[i].numbers.at("i"), static_cast<int64_t>(i));
      // It was made after its own reading of the clock, and before the next one's.
      ASSERT_GE(ticks[i].time + ticks[i].error, Nanos{ticks[i].numbers.at("before")});
      ASSERT_LE(ticks[i].time - ticks[i].error,
                i + 1 < count ? Nanos{ticks[i + 1].numbers.at("before")} : kNever);
    }
  }

  std::string socket = folder / "agent";
  std::optional<Background> agent;
  std::optional<Background> app;
};

TEST_F(Link, SurvivesDamageSilenceAndHangUpsWithNoLossOrDuplicate) {
  Relay relay(folder / "relay", socket);
  start({"-e", "g/app:*", "--vm", "g=unix:" + folder / "relay", "--max-delay", "1s"});
  start_app(4500);
  using enum Relay::Fault;
  for (const auto& [fault, time] : {std::pair{kFlipBits, 1000ms},
                                    {kNone, 800ms},
                                    {kCutMidFrame, 1800ms},
                                    {kNone, 1500ms},
                                    {kHangUp, 300ms}}) {
    relay.fault = fault;
    std::this_thread::sleep_for(time);
  }
  app->process().wait();
  const Trace trace = stop();
  expect_every_tick_once(trace, 4500);
  EXPECT_THAT(trace.find("g/hvtrace:stalled"), Not(IsEmpty()));
  EXPECT_EQ(markers_of(trace, "g"), Words{"attach"});
}

TEST_F(Link, WorksThroughAHypervisorsVsockSocket) {
  const Relay relay(folder / "relay", socket, "CONNECT 4856\n");
  start({"-e", "g/app:*", "--vm", "g=vsock:" + folder / "relay"});
  start_app(200);
  app->process().wait();
  expect_every_tick_once(stop(), 200);
  const Finished refused =
      run_hvtrace({"record", "-d", "1s", "-o", path, "--vm", "vsock:" + folder / "relay:1234"});
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.errors, ContainsRegex("nothing listens on vsock port 1234|no agent answered"));
}

TEST_F(Link, AnAgentThatIsStoppedDeliversAllAndOneThatIsKilledSaysItCannot) {
  start({"-e", "g/app:*", "--vm", "g=unix:" + socket});
  start_app(100'000);
  ASSERT_TRUE(wait_for("g/app:tick"));
  agent.reset();
  start_agent();
  ASSERT_TRUE(eventually([&] { return Trace(path).catalog.sources().size() == 5; }));
  agent->process().signal(SIGKILL);
  ASSERT_TRUE(wait_for("g/hvtrace:detach", 2));
  const Trace trace = stop();
  EXPECT_EQ(markers_of(trace, "g"), (Words{"attach", "detach", "attach", "detach"}));
  EXPECT_EQ(trace.catalog.status(SourceId{2}).ending, Ending::kStopped);
  EXPECT_EQ(trace.catalog.status(SourceId{4}).ending, Ending::kVanished);
  EXPECT_THAT(run_hvtrace({"info", path}).output, HasSubstr("cannot be known"));
}

TEST_F(Link, ASecondRecordingIsToldThatTheAgentIsBusyUntilTheFirstIsKilled) {
  const Words options{"-e", "g/app:*", "--vm", "g=unix:" + socket};
  start(options);
  const Words second = Words{"record", "-d", "10ms", "-o", folder / "second.hvt"} + options;
  EXPECT_THAT(run_hvtrace(second).errors, HasSubstr("busy with another recording"));
  recorder->process().signal(SIGKILL);
  recorder->process().wait();
  EXPECT_EQ(run_hvtrace(second).status, 0);
}

TEST_F(Link, AnAgentWhoseClockCannotBeMeasuredIsAnErrorThatLeavesATrace) {
  const Fd listener = listen_unix(folder / "mute", SOCK_STREAM);
  recorder.emplace(
      Words{built("bin/hvtrace"), "record", "-d", "1s", "-o", path, "--vm", "unix:" + folder / "mute"});
  Fd stream;
  ASSERT_TRUE(
      eventually([&] { return static_cast<bool>(stream = Fd{::accept(listener.get(), nullptr, nullptr)}); }));
  std::array<char, 256> hello;
  wire::FrameDecoder decoder;
  decoder.feed({hello.data(), static_cast<size_t>(::read(stream.get(), hello.data(), hello.size()))});
  write_all(stream.get(), wire::encode_frame({decoder.next(0s).value().link, 0,
                                              wire::encode(wire::Greeting{.agent = wire::AgentId{1}})}));
  EXPECT_EQ(recorder->process().wait(60s), 1);
  EXPECT_THAT(recorder->output(), HasSubstr("its clock could not be measured"));
  const Trace trace(path);
  EXPECT_TRUE(trace.complete);
  EXPECT_EQ(trace.find("mute/hvtrace:stalled").back().texts.at("cause"), "it has not begun to record");
}

TEST_F(Link, TheAgentLocksItsOwnMemoryButNoArena) {
  NEEDS_KERNEL();
  start({"-e", "g/app:*", "--vm", "g=unix:" + socket, "--buffer", "64MiB"});
  start_app(100'000);
  ASSERT_TRUE(wait_for("g/app:tick"));
  const std::string process = "/proc/" + std::to_string(raw(agent->process().pid()));
  // By name, how many mappings are locked and how many are not.
  std::map<std::string, std::array<int, 2>> mappings;
  const auto all_own_are_locked = [&] {
    mappings.clear();
    std::string name;
    const std::string text = read_file(process + "/smaps").value();
    for (const std::string_view line : split(text, "\n")) {
      const std::vector<std::string_view> words = split(line, " ");
      if (!words[0].ends_with(':')) name = words.size() > 5 ? words[5] : words[1];
      if (words[0] == "VmFlags:") ++mappings[name].at(line.find(" lo") == std::string_view::npos ? 1 : 0);
    }
    return mappings["rw-p"][1] == 0 && mappings["[heap]"][1] == 0;
  };
  EXPECT_TRUE(eventually(all_own_are_locked, 10s));
  EXPECT_EQ(mappings[std::filesystem::canonical(built("bin/hvtrace-agent"))][1], 0);
  EXPECT_EQ(mappings["[stack]"], (std::array{1, 0}));
  const auto arena =
      std::ranges::find_if(mappings, [](auto& one) { return one.first.starts_with("/memfd:"); });
  ASSERT_NE(arena, mappings.end());
  EXPECT_EQ(arena->second[0], 0);
  stop();
}

TEST_F(Link, TheAgentInstallsItsUnitAndRule) {
  ASSERT_EQ(run({built("bin/hvtrace-agent"), "--install", "--root", folder.path()}).status, 0);
  EXPECT_EQ(run({folder / "usr/local/bin/hvtrace-agent", "--version"}).status, 0);
  EXPECT_THAT(*read_file(folder / "etc/systemd/system/hvtrace-agent.service"),
              HasSubstr("ExecStart=/usr/local/bin/hvtrace-agent $HVTRACE_AGENT_OPTIONS\n"));
  EXPECT_THAT(*read_file(folder / "etc/udev/rules.d/99-hvtrace-agent.rules"),
              HasSubstr(R"(ATTR{name}=="org.hvtrace.agent.0")"));
}

TEST_F(Link, AGuestsLinksDoNotLeadAnInstallationOutOfItsFiles) {
  SKIP_UNLESS(::geteuid() == 0, "only root is confined");
  write_file(folder / "hosts-own", "precious");
  std::filesystem::create_directories(folder / "image/usr/local/bin");
  std::filesystem::create_symlink(folder / "hosts-own", folder / "image/usr/local/bin/hvtrace-agent.new");
  const Finished finished = run({built("bin/hvtrace-agent"), "--install", "--root", folder / "image"});
  EXPECT_EQ(finished.status, 1);
  EXPECT_THAT(finished.errors, HasSubstr("cannot write '" + folder / "image/usr/local/bin/hvtrace-agent'"));
  EXPECT_EQ(read_file(folder / "hosts-own"), "precious");
}

TEST(VcpuActivity, FindsTheOffsetThatPutsAGuestsRecordsInsideItsRuns) {
  VcpuActivity activity;
  activity.watch(MachineId{1}, 0, Tid{7});
  activity.observe(wire::SourceAdded{{}, "kernel", SourceRole::kKernel});
  activity.observe(wire::SchemaAdded{{}, LocalSchemaId{0}, {"kvm", "kvm_entry"}});
  activity.observe(wire::SchemaAdded{{}, LocalSchemaId{1}, {"kvm", "kvm_exit"}});
  wire::Records records;
  std::vector<CpuReading> readings;
  for (int i = 1; i <= 20; ++i) {
    // Runs of 100 us, with records from 5 to 90 us into them, on a clock that is 1 s behind.
    const Nanos entry = 2s + 1ms * i;
    records.chunk.append(as_ticks(entry), {Tid{7}, LocalSchemaId{0}}, {});
    records.chunk.append(as_ticks(entry + 100us), {Tid{7}, LocalSchemaId{1}}, {});
    if (i > 1) readings.push_back({0, entry - 1s + (i % 2 == 0 ? 5us : 90us)});
  }
  activity.observe(records);
  const Offsets fitted = activity.fit(MachineId{1}, readings, {1s - 400us, 1s + 100us}).value();
  EXPECT_EQ(fitted.least, 1s - 5us);
  EXPECT_EQ(fitted.most, 1s + 10us);
  EXPECT_FALSE(activity.fit(MachineId{1}, readings, {1s + 200us, 1s + 300us}));
}

TEST_F(Link, ASleepInsideARoundTripShiftsNoRecordBeforeIt) {
  const SimulatedGuests guests({{"g", Conduct::kSleeps}});
  start(guests.options() + Words{"-e", "g/sim:*", "--max-delay", "1h"});
  ASSERT_TRUE(wait_for("g/hvtrace:clock_break"));
  const auto ticks = stop().find("g/sim:tick");
  ASSERT_GT(ticks.size(), 750U);
  for (const Record& tick : ticks)
    ASSERT_LT(std::chrono::abs(tick.time - Nanos{tick.numbers.at("i")}), 5ms) << tick.time.count();
}

TEST(TscRule, UndoesIntelsAndAmdsScaling) {
  const Ticks host{9'000'000'000'000'000};
  for (const uint32_t bits : {48U, 32U}) {
    // The guest's counter runs at three quarters of the host's, and began at that reading.
    const TscRule rule{-(raw(host) / 4 * 3), uint64_t{3} << (bits - 2), bits};
    EXPECT_EQ(static_cast<int64_t>(rule.host_cycles_since(host, Ticks{3000})), 4000);
  }
}

}  // namespace
}  // namespace hvtrace::test
