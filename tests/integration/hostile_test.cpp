// The service against guests and programs that break the rules.
#include <random>
#include <thread>

#include "base/machine_clock.hpp"
#include "base/unix_socket.hpp"
#include "integration/service_fixture.hpp"
#include "ring/ring_writer.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace::test {
namespace {

class HostileGuest : public ServiceTest,
                     public testing::WithParamInterface<std::pair<const char*, Conduct>> {};

TEST_P(HostileGuest, LeavesTheOthersWholeAndTheServiceInItsBudget) {
  guests.emplace(std::vector<GuestConfig>{{.name = "good", .lanes = 1}});
  const SimulatedGuests hostile({{"bad", GetParam().second}});
  serve(guests->options() + hostile.options());
  ASSERT_TRUE(status_shows("bad +idle"));
  succeed(Words{"record", "--no-kernel", "--max-delay", "500ms", "--"} + app("steady", 1000));
  EXPECT_LT(service->memory("VmHWM:"), kMemoryBudget);

  const std::string info = succeed({"info", "trace.hvt"});
  EXPECT_THAT(info, HasSubstr("complete"));
  succeed({"export", "trace.hvt", "-o", "others.hvt", "-e", "!bad/*"});
  const Trace others = open("others.hvt");
  EXPECT_EQ(others.find("app:tick").size(), 1000U) << info;
  EXPECT_TRUE(has_no_gap(others.find("app:tick")));
  EXPECT_EQ(others.find("good/sim:tick").size(), guests->sent("good")) << info;
  EXPECT_TRUE(has_no_gap(others.find("good/sim:tick")));
  const SourceStatus& bad = others.status("bad/sim");
  switch (GetParam().second) {
    case Conduct::kBadMessages:
      EXPECT_EQ(bad.ending, Ending::kExpelled);
      break;
    case Conduct::kBadRecords:
    case Conduct::kYearsAhead:
      EXPECT_GT(bad.ledger.malformed, 0U);
      break;
    case Conduct::kFlood:
    case Conduct::kFloodAhead:
      EXPECT_EQ(bad.ledger.produced, hostile.sent("bad"));
      break;
    case Conduct::kMute:
      EXPECT_THAT(others.find("bad/hvtrace:stalled"), Not(IsEmpty()));
      break;
    case Conduct::kYearsBehind:
      EXPECT_EQ(bad.ledger.late + bad.ledger.malformed, hostile.sent("bad"));
      break;
    default:
      break;
  }
}

INSTANTIATE_TEST_SUITE_P(
    ServiceTest, HostileGuest,
    testing::Values(std::pair{"Noise", Conduct::kNoise}, std::pair{"BadRecords", Conduct::kBadRecords},
                    std::pair{"BadMessages", Conduct::kBadMessages}, std::pair{"Flood", Conduct::kFlood},
                    std::pair{"Definitions", Conduct::kDefinitions},
                    std::pair{"FloodAhead", Conduct::kFloodAhead},
                    std::pair{"NeverStarts", Conduct::kNeverStarts}, std::pair{"Mute", Conduct::kMute},
                    std::pair{"YearsAhead", Conduct::kYearsAhead},
                    std::pair{"YearsBehind", Conduct::kYearsBehind}),
    [](const auto& test) { return test.param.first; });

enum class Vice : uint8_t { kFlood, kRewrite, kShrink, kMute, kYearsAhead, kYearsBehind };

// Its lanes take 11 MiB of allowance.
TEST_F(ServiceTest, AStandaloneRecordingAllowsAGuestMoreLanesThanTheService) {
  guests.emplace(std::vector<GuestConfig>{{.name = "big", .lanes = 64, .idle_programs = 600}});
  serve();
  const Words record = Words{"record", "--no-kernel", "-d", "300ms"} + guests->options();
  EXPECT_THAT(succeed(record + Words{"--standalone"}), Not(HasSubstr("too many")));
  const Trace trace = open("trace.hvt");
  EXPECT_EQ(trace.status("big/sim").ending, Ending::kStopped);
  // Defining them can take so long that the first ticks come before the window.
  EXPECT_EQ(trace.find("big/sim:tick").size() + trace.status("big/sim").ledger.evicted, guests->sent("big"));
}

// Plays a program on the service's socket, and comes back whenever it is expelled.
class BadProgram {
 public:
  BadProgram(std::string socket, Vice vice) : socket_(std::move(socket)), vice_(vice) {}

  void run(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const Fd connection = connect_unix(socket_, SOCK_SEQPACKET);
      std::optional<Arena> arena;
      for (Packet packet; !stop.stop_requested() && packet.status != Packet::Status::kClosed;) {
        packet = receive_packet(connection);
        for (const local::ToSource& message : local::decode_to_source(packet.bytes)) {
          const auto* wanted = std::get_if<local::Configure>(&message);
          if (wanted != nullptr && wanted->recording && !arena) arena = join(connection, *wanted);
        }
        if (arena) misbehave(*arena);
        std::this_thread::sleep_for(1ms);
      }
    }
  }

 private:
  static constexpr uint32_t kLanes = 4;

  Arena join(const Fd& connection, const local::Configure& wanted) const {
    Arena arena = Arena::create(wanted.ring_bytes).value();
    const std::string entry = local::encode(local::LogEntry{local::SchemaEntry{{}, {"bad", "event"}}});
    arena.header().log_bytes = static_cast<uint32_t>(entry.copy(arena.log(), entry.size()));
    arena.header().lanes = kLanes;
    const Fd unsealed{::memfd_create("test", MFD_CLOEXEC)};
    EXPECT_EQ(::ftruncate(unsealed.get(), ::lseek(arena.fd().get(), 0, SEEK_END)), 0);
    const local::Register request{.name = "bad",
                                  .ring_bytes = wanted.ring_bytes,
                                  .answers_flush = vice_ == Vice::kMute,
                                  .serial = wanted.serial};
    send_packet(connection, local::encode(local::FromSource{request}),
                (vice_ == Vice::kShrink ? unsealed : arena.fd()).get());
    std::this_thread::sleep_for(20ms);
    EXPECT_EQ(::ftruncate(unsealed.get(), 0), 0);
    return arena;
  }

  void misbehave(const Arena& arena) {
    constexpr Nanos kYears = 5 * 365 * 24h;
    const Nanos now = continuous_now();
    const Ticks time = as_ticks(vice_ == Vice::kYearsAhead    ? now + kYears
                                : vice_ == Vice::kYearsBehind ? 1ns
                                                              : now);
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      RingWriter writer(arena.control(lane), arena.ring(lane));
      for (int i = 0; i < (vice_ == Vice::kFlood ? 10'000 : 10); ++i) writer.write(time, {}, {}, nullptr);
    }
    if (vice_ != Vice::kRewrite) return;
    arena.ring(0)[random_() % 1000] = random_();
    if (random_() % 50 == 0) arena.header().lanes = static_cast<uint32_t>(random_());
  }

  std::string socket_;
  Vice vice_;
  std::mt19937_64 random_{7};
};

class HostileProgram : public ServiceTest,
                       public testing::WithParamInterface<std::pair<const char*, Vice>> {};

TEST_P(HostileProgram, LeavesTheOthersWholeAndTheServiceInItsBudget) {
  guests.emplace(std::vector<GuestConfig>{{.name = "good", .lanes = 1}});
  serve(guests->options());
  std::string said;
  {
    BadProgram program(path("run/service.sock"), GetParam().second);
    const std::jthread thread([&](const std::stop_token& stop) { program.run(stop); });
    said = succeed(Words{"record", "--no-kernel", "--max-delay", "500ms", "--"} + app("steady", 1000));
  }
  EXPECT_LT(service->memory("VmHWM:"), kMemoryBudget);
  succeed({"export", "trace.hvt", "-o", "others.hvt", "-e", "!bad:*"});
  const Trace others = open("others.hvt");
  EXPECT_EQ(others.find("app:tick").size(), 1000U) << said;
  EXPECT_TRUE(has_no_gap(others.find("app:tick")));
  EXPECT_EQ(others.find("good/sim:tick").size(), guests->sent("good")) << said;
  EXPECT_TRUE(has_no_gap(others.find("good/sim:tick")));
  if (GetParam().second == Vice::kShrink) {
    EXPECT_THAT(said + service->program().output(), HasSubstr("not sealed"));
  } else if (GetParam().second == Vice::kRewrite) {
    EXPECT_EQ(others.status("host/bad").ending, Ending::kExpelled);
  } else {
    EXPECT_GT(others.status("host/bad").ledger.produced, 0U);
  }
}

INSTANTIATE_TEST_SUITE_P(ServiceTest, HostileProgram,
                         testing::Values(std::pair{"Flood", Vice::kFlood},
                                         std::pair{"Rewrite", Vice::kRewrite},
                                         std::pair{"Shrink", Vice::kShrink}, std::pair{"Mute", Vice::kMute},
                                         std::pair{"YearsAhead", Vice::kYearsAhead},
                                         std::pair{"YearsBehind", Vice::kYearsBehind}),
                         [](const auto& test) { return test.param.first; });

}  // namespace
}  // namespace hvtrace::test
