// Merging the traces of made-up hosts, whose true clocks are known.
#include <sys/timex.h>

#include "file/trace_writer.hpp"
#include "fleet/fixture.hpp"
#include "record/batch_builder.hpp"

namespace hvtrace::test {
namespace {

constexpr Nanos kDate = 1'772'620'327s;

// All its arguments are true times, from 0. It has a record each second, and so has its guest while it is
// there.
struct MadeUpHost {
  std::string hostname;
  Nanos uptime{};  // At time 0.
  Nanos wall_off{};
  Nanos wall_error = kNever;
  std::string guest = "web";
  std::string uuid = "u-1";
  Nanos guest_from = 0s;
  Nanos guest_to = 30s;
  std::vector<Migration> migrations{};

  // The guest's clock is 100 s at time 0, and has stood still for `behind` since.
  ClockSample sample(Nanos time, Nanos behind) const {
    return {uptime + time - 100us, as_ticks(100s + time - behind), uptime + time + 100us};
  }
  void leaves(Nanos paused, Nanos stopped, uint64_t link, Nanos behind = 0s) {
    guest_to = paused;
    migrations.push_back({Migration::Direction::kOut, uptime + stopped, uptime + paused, true,
                          link != 0 ? sample(paused - 80ms, behind) : ClockSample{}, AgentId{link}});
  }
  void arrives(Nanos resumed, uint64_t link, Nanos behind) {
    guest_from = resumed;
    // libvirt tells of it a little later.
    migrations.push_back({Migration::Direction::kIn, uptime + resumed + 20ms, 0s, true,
                          link != 0 ? sample(resumed + 300ms, behind) : ClockSample{}, AgentId{link}});
  }

  void write(const std::string& path) const {
    TraceWriter file{OutputFile(path)};
    BatchBuilder out(file);
    out.define(TraceInfo{false, uptime, kDate + wall_off, wall_error});
    out.define(MachineInfo{kHostMachine, "host", {.release = "6.1", .hostname = hostname}});
    out.define(MachineInfo{MachineId{1}, guest, {}, uuid, migrations});
    out.define(SchemaInfo{SchemaId{0}, {"app", "tick", EventKind::kInstant, {{"true_ns"}}}});
    for (uint32_t id = 0; id < 2; ++id) {
      out.define(SourceInfo{SourceId{id}, MachineId{id}, "app"});
      out.define(LaneInfo{LaneId{id}, SourceId{id}});
    }
    EventBuffer records;
    for (Nanos time = 0s; time < 30s; time += 1s) {
      for (uint32_t id = 0; id < (time >= guest_from && time < guest_to ? 2 : 1); ++id)
        records.push({uptime + time, 0ns, nullptr, LaneId{id}, SchemaId{0}}, std::array<Value, 1>{time});
    }
    out.write(records.events());
    out.finish();
  }
};

class HostsMerge : public FleetScratch {
 protected:
  // The first gives the clock. Every record must lie within its bound of the truth.
  Trace merged(const std::vector<MadeUpHost>& hosts) {
    std::string inputs;
    for (const MadeUpHost& host : hosts) {
      host.write(folder / (host.hostname + ".hvt"));
      inputs += " -i " + host.hostname + ".hvt";
    }
    const Finished merging = shell("hvtrace merge -o t.hvt" + inputs);
    EXPECT_EQ(merging.status, 0) << merging.errors;
    said = merging.errors;
    Trace trace(folder / "t.hvt");
    widest = 0ns;
    for (const Record& tick : trace.find("app:tick")) {
      EXPECT_LE(abs(tick.time - hosts[0].uptime - Nanos{tick.numbers.at("true_ns")}), tick.error)
          << tick.machine;
      widest = std::max(widest, tick.error);
    }
    return trace;
  }
  static Words machines_of(const Trace& trace) {
    Words names;
    for (const MachineInfo& machine : trace.catalog.machines()) names.push_back(machine.name);
    return names;
  }

  MadeUpHost a{.hostname = "a", .uptime = 1000h};
  MadeUpHost b{.hostname = "b", .uptime = 50s, .wall_off = 2s, .guest = "renamed"};
  std::string said;
  Nanos widest{};
};

TEST_F(HostsMerge, AMigrationTiesTheClocksWithOrWithoutAnAgentAndInEitherOrder) {
  for (const uint64_t link : {7U, 0U}) {
    a.migrations = b.migrations = {};
    a.leaves(10'100ms, 10'500ms, link);
    b.arrives(10'300ms, link, 200ms);
    EXPECT_THAT(machines_of(merged({b, a})), ElementsAre("host", "renamed", "a"));
    const Trace trace = merged({a, b});
    EXPECT_THAT(machines_of(trace), ElementsAre("host", "web", "b"));
    EXPECT_EQ(trace.find("web/app:tick").size(), 30U);
    EXPECT_EQ(trace.status("b/app").clock_method, "migration");
    EXPECT_LT(widest, link != 0 ? 350ms : 550ms);
    EXPECT_THAT(said, testing::ContainsRegex("its wall clock is about (1.9|2.0). s off that of 'a.hvt'"));
  }
}

TEST_F(HostsMerge, AChainOfMigrationsPlacesEachHostAndAMissingHostBreaksIt) {
  MadeUpHost c{.hostname = "c", .uptime = 7h, .wall_off = -3s};
  b.arrives(10'300ms, 7, 200ms);
  b.leaves(20'100ms, 20'400ms, 8, 200ms);
  c.arrives(20'200ms, 8, 300ms);
  a.leaves(10'100ms, 10'500ms, 7);
  EXPECT_EQ(merged({a, c, b}).find("web/app:tick").size(), 30U);
  EXPECT_LT(widest, 1s);

  // With no hvtrace on b, the agent takes a's link to c. Its clock shows that it ran somewhere in between.
  c.migrations.front().link = AgentId{7};
  EXPECT_EQ(merged({a, c}).status("c/app").clock_method, "wall clock");
  EXPECT_TRUE(is_unknown(widest));
}

TEST_F(HostsMerge, WallClocksAloneHaveTheirServicesBoundsOrNone) {
  b = {.hostname = "b", .uptime = 50s, .wall_off = 4ms, .uuid = "u-2"};
  EXPECT_THAT(machines_of(merged({a, b})), ElementsAre("host", "web", "b", "web@b"));
  EXPECT_TRUE(is_unknown(widest));
  EXPECT_THAT(said, HasSubstr("how well those two clocks agree is unknown"));
  EXPECT_THAT(output("hvtrace info t.hvt"), testing::ContainsRegex("b +app .* unknown +unknown"));
  EXPECT_THAT(output("hvtrace dump t.hvt -e 'b/*'"), HasSubstr(" ±? b/app"));

  a.wall_error = 1ms;
  b.wall_error = 5ms;
  merged({a, b});
  EXPECT_GE(widest, 6ms);
  EXPECT_LT(widest, 40ms);
  EXPECT_THAT(said, Not(HasSubstr("unknown")));
  EXPECT_EQ(json_of("hvtrace info t.hvt --json")["wall_clock_err_ns"], 1'000'000);
}

TEST_F(HostsMerge, ARecordingHasItsHostsNameAndWhatTheKernelSaysOfItsWallClock) {
  output("hvtrace record --standalone --no-kernel -o t.hvt -- true");
  const Json info = json_of("hvtrace info t.hvt --json");
  EXPECT_EQ(info["machines"][0]["hostname"].get<std::string>() + "\n", output("uname -n"));
  timex state{};
  EXPECT_EQ(info["wall_clock_err_ns"].is_null(), ::adjtimex(&state) == TIME_ERROR);
}

}  // namespace
}  // namespace hvtrace::test
