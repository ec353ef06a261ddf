// A real live migration between two libvirt daemons, each with a recording of its own.
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "file/trace_file.hpp"
#include "file/trace_writer.hpp"
#include "record/batch_builder.hpp"
#include "vm/fixture.hpp"
#include "vm/libvirt_daemon.hpp"

namespace hvtrace::test {
namespace {

// A copy of a trace whose host's wall clock was wrong, though its time service said otherwise.
class WrongWallClock final : public Sink {
 public:
  WrongWallClock(const std::string& path, Nanos error) : error_(error), file_(OutputFile(path)) {}

  void write(const SharedBatch& batch) override {
    out_.follow(*batch, [this](Definition& definition) {
      if (auto* trace = std::get_if<TraceInfo>(&definition))
        *trace = {false, trace->start, trace->wall_clock_at_start + error_, 1ms};
      return true;
    });
    out_.forward(batch, batch->events, batch->horizon);
  }
  void flush() override {}
  void finish() override { out_.finish(); }

 private:
  Nanos error_;
  TraceWriter file_;
  BatchBuilder out_{file_};
};

class LiveMigration : public VmTest {
 protected:
  // One daemon, with a VM that stays, and a recording of all its VMs.
  struct Side {
    Side(const GuestImage& image, const std::string& side_name, const TempFolder& folder)
        : name(side_name), daemon(LibvirtDaemon::Kind::kSession, image), path(folder / (name + ".hvt")) {
      daemon.create({.name = "stays-on-" + name, .devices = kAgentChannel});
      daemon.shell("stays-on-" + name, "traced-app steady 1000000 >/dev/null 2>&1 &");
    }
    void record() {
      recorder.emplace(Words{built("bin/hvtrace"), "record", "--standalone", "--buffer", "16MiB", "--connect",
                             daemon.uri(), "--vm", "*", "-o", path});
      EXPECT_TRUE(eventually([&] { return !read_file(path).value_or("").empty(); }, 120s))
          << recorder->output();
    }
    // libvirt gives the shell's socket a new path on each host.
    Finished in_web1(const std::string& line) const {
      const std::string xml = daemon.xml_of("web1");
      const size_t start = xml.rfind("path='", xml.find("name='shell'")) + 6;
      return run_in_guest(xml.substr(start, xml.find('\'', start) - start), line);
    }
    size_t ticks_of_web1() const {
      return std::stoul(
          run({"sh", "-c", "\"$0\" dump \"$1\" -e web1/app:tick | wc -l", built("bin/hvtrace"), path})
              .output);
    }
    void await_more_ticks() const {
      const size_t before = ticks_of_web1();
      EXPECT_TRUE(eventually(
          [&] {
            std::this_thread::sleep_for(500ms);
            return ticks_of_web1() > before + 500;
          },
          120s))
          << recorder->output();
    }

    std::string name;
    LibvirtDaemon daemon;
    std::string path;
    std::optional<Background> recorder;
  };

  void SetUp() override {
    NEEDS_PROGRAM("libvirtd");
    NEEDS_KERNEL();
    const GuestImage image = test_image(folder);
    a.emplace(image, "a", folder);
    b.emplace(image, "b", folder);
    a->daemon.create({.name = "web1",
                      .devices = "<channel type='unix'><target type='virtio' name='shell'/></channel>",
                      .shell = false});
    b->daemon.expect("web1");
  }

  static void migrate(const Side& from, const Side& to) {
    const Finished moved = from.daemon.virsh(
        {"migrate", "--live", "web1", to.daemon.uri(), "unix://" + to.daemon.path("migration")});
    ASSERT_EQ(moved.status, 0) << moved.errors;
  }
  // The first program counts, and the second keeps the guest's scheduler and memory busy.
  void load_web1() const {
    a->in_web1(
        "traced-app steady 1000000 >/dev/null 2>&1 & while :; do dd if=/dev/urandom of=/tmp/noise bs=64k "
        "count=16; usleep 20000; done >/dev/null 2>&1 &");
  }
  Trace merged(const std::string& first, const std::string& second) const {
    const Finished merging = run_hvtrace({"merge", "-o", path, "-i", first, "-i", second});
    EXPECT_EQ(merging.status, 0) << merging.errors;
    EXPECT_THAT(merging.errors, Not(HasSubstr("web1/kernel: its tracer lost")));
    Trace trace(path);
    EXPECT_EQ(trace.inconsistencies(), "");
    return trace;
  }

  static void expect_whole_guest(const Trace& trace) {
    std::vector<Record> ticks = trace.find("web1/app:tick");
    std::stable_sort(ticks.begin(), ticks.end(),
                     [](auto& x, auto& y) { return x.numbers.at("i") < y.numbers.at("i"); });
    for (size_t i = 0; i < ticks.size(); ++i) {
      ASSERT_EQ(ticks[i].numbers.at("i"), ticks[0].numbers.at("i") + static_cast<int64_t>(i));
      if (i == 0) continue;
      ASSERT_LE(ticks[i - 1].time - ticks[i - 1].error, ticks[i].time + ticks[i].error) << i;
      ASSERT_LT(ticks[i].error, 5s) << i;
    }
    // Each switch takes the CPU from the thread that the last one gave it to.
    const std::vector<Record> switches = trace.find("web1/sched:sched_switch");
    ASSERT_GT(switches.size(), ticks.size());
    for (size_t i = 1; i < switches.size(); ++i)
      ASSERT_EQ(switches[i - 1].numbers.at("next_pid"), raw(switches[i].tid)) << switches[i].time.count();
    for (const char* source : {"web1/kernel", "web1/traced-app"}) {
      EXPECT_EQ(trace.status(source).ledger.lost, 0U);
      EXPECT_TRUE(count_is_known(trace.status(source).ending)) << source;
    }
  }

  // Both daemons are on this machine, so a record's true time is the one that it has in its own trace.
  static void expect_true_times(const Trace& trace, const Trace& second, const std::string& its_name) {
    const std::vector<Record> truth = second.find("host/vm:*");
    const std::vector<Record> placed = trace.find(its_name + "/vm:*");
    ASSERT_EQ(placed.size(), truth.size());
    for (size_t i = 0; i < truth.size(); ++i) {
      ASSERT_LE(abs(placed[i].time - truth[i].time), placed[i].error);
      ASSERT_GT(placed[i].error, 0ns);
      ASSERT_LT(abs(placed[i].time - truth[i].time), 1500ms);
    }
  }

  std::optional<Side> a;
  std::optional<Side> b;
};

TEST_F(LiveMigration, ThereAndBackUnderLoadLosesAndDoublesNothing) {
  a->record();
  b->record();
  load_web1();
  a->await_more_ticks();
  ASSERT_NO_FATAL_FAILURE(migrate(*a, *b));
  b->await_more_ticks();
  ASSERT_NO_FATAL_FAILURE(migrate(*b, *a));
  a->await_more_ticks();
  for (Side* side : {&*a, &*b}) ASSERT_EQ(side->recorder->interrupt(), 0) << side->recorder->output();
  EXPECT_THAT(a->daemon.xml_of("web1"), Not(HasSubstr("org.hvtrace.agent")));
  EXPECT_EQ(a->in_web1("ls /sys/kernel/tracing/instances").output, "");

  const Trace of_a(a->path);
  const Trace of_b(b->path);
  for (const auto& [trace, side, directions] :
       {std::tuple(&of_a, "a", Words{"out", "in"}), {&of_b, "b", Words{"in", "out"}}}) {
    EXPECT_EQ(trace->inconsistencies(), "");
    Words marked;
    for (const Record& fact : trace->find("vm:migration")) marked.push_back(fact.texts.at("direction"));
    EXPECT_EQ(marked, directions);
    EXPECT_EQ(trace->find("web1/hvtrace:detach").at(0).texts.at("cause"), "it migrated to another host");
    for (const std::string& other : Words{"host", std::string("stays-on-") + side}) {
      EXPECT_THAT(trace->find(other + "/hvtrace:stalled"), IsEmpty()) << other;
      EXPECT_THAT(trace->find(other + "/hvtrace:late"), IsEmpty()) << other;
    }
    // Only a pause may pass it over, since any other stall has held the others up first.
    for (const Record& stall : trace->find("web1/hvtrace:stalled"))
      EXPECT_EQ(stall.texts.at("cause"), "paused");
  }

  const Trace both = merged(a->path, b->path);
  expect_whole_guest(both);
  expect_true_times(both, of_b, "b");
  EXPECT_LT(both.find("web1/*:sched_*").size(),
            of_a.find("web1/*:sched_*").size() + of_b.find("web1/*:sched_*").size());
  Words hosts_in_turn;
  std::vector<VcpuInfo> vcpus = both.catalog.vcpus();
  std::sort(vcpus.begin(), vcpus.end(), [](auto& x, auto& y) { return x.from < y.from; });
  for (const VcpuInfo& vcpu : vcpus) {
    if (both.catalog.machine(vcpu.machine).name == "web1")
      hosts_in_turn.push_back(both.catalog.machine(vcpu.host).name);
  }
  EXPECT_EQ(hosts_in_turn, (Words{"host", "b", "host"}));
  const auto report = nlohmann::json::parse(run_hvtrace({"report", path, "--json"}).output);
  for (const auto& vcpu : report["guest_events"]) {
    EXPECT_EQ(vcpu["beyond_bound"], 0) << vcpu;
    if (vcpu["machine"] != "web1") continue;
    EXPECT_GT(vcpu["checked"].get<double>(),
              0.9 * static_cast<double>(both.status("web1/kernel").ledger.written));
  }

  for (const Nanos error : {2s, -2s}) {
    WrongWallClock copy(folder / "wrong.hvt", error);
    TraceFile(b->path).replay(copy);
    const Trace corrected = merged(a->path, folder / "wrong.hvt");
    expect_whole_guest(corrected);
    expect_true_times(corrected, of_b, "wrong");
  }
  const Trace reversed = merged(b->path, a->path);
  expect_whole_guest(reversed);
  expect_true_times(reversed, of_a, "a");
}

TEST_F(LiveMigration, TheDestinationRemovesTheChannelWhileTheSourceStillRecords) {
  a->record();
  b->record();
  load_web1();
  a->await_more_ticks();
  ASSERT_THAT(a->daemon.xml_of("web1"), HasSubstr("org.hvtrace.agent"));
  ASSERT_NO_FATAL_FAILURE(migrate(*a, *b));
  b->await_more_ticks();
  ASSERT_EQ(b->recorder->interrupt(), 0) << b->recorder->output();
  EXPECT_THAT(b->daemon.xml_of("web1"), Not(HasSubstr("org.hvtrace.agent")));
  EXPECT_EQ(b->in_web1("ls /sys/kernel/tracing/instances").output, "");
  ASSERT_EQ(a->recorder->interrupt(), 0) << a->recorder->output();
  EXPECT_THAT(a->recorder->output(), HasSubstr("web1/kernel: it migrated with the records"));
  expect_whole_guest(merged(a->path, b->path));
}

TEST_F(LiveMigration, WithNoRecordingThereTheGuestStopsTracingAndTheNextRemovesTheChannel) {
  a->record();
  ASSERT_EQ(a->in_web1(kListInstances).status, 0);
  ASSERT_NO_FATAL_FAILURE(migrate(*a, *b));
  ASSERT_EQ(a->recorder->interrupt(), 0) << a->recorder->output();
  EXPECT_TRUE(eventually([&] { return b->in_web1("ls /sys/kernel/tracing/instances").output.empty(); }));
  b->record();
  ASSERT_EQ(b->recorder->interrupt(), 0) << b->recorder->output();
  EXPECT_THAT(b->daemon.xml_of("web1"), Not(HasSubstr("org.hvtrace.agent")));
}

}  // namespace
}  // namespace hvtrace::test
