#include "export/perfetto_sink.hpp"

#include "base/overloaded.hpp"
#include "export/perfetto/kernel_events.hpp"
#include "export/perfetto/vcpu_slices.hpp"

namespace hvtrace {
namespace {

using namespace perfetto;

constexpr size_t kFullBytes = size_t{256} << 10;

class PerfettoSink final : public Consumer {
 public:
  explicit PerfettoSink(OutputFile file) : file_(std::move(file)) {}

  void define(const Definition& definition) override {
    std::visit(Overloaded{
                   [&](const TraceInfo& trace) { add_clocks(trace); },
                   [&](const MachineInfo& machine) { add_system(machine); },
                   [&](const ThreadInfo& info) { add_thread(info.machine, info.thread); },
                   [](const auto&) {},
               },
               definition);
  }

  void consume(std::span<const Event> events) override {
    vcpus_.update(events);
    for (const Event& event : events) {
      if (packets_.bytes().size() >= kFullBytes) write_out();
      if (kernel_.try_add(event)) continue;
      const EventRole& role = roles_.of(event);
      if (role.marks_loss) kernel_.note_gap(event.lane);
      track_events_.add(event, role);
    }
  }

  void flush() override {
    kernel_.flush();
    write_out();
  }
  void finish() override {
    vcpus_.finish();
    flush();
  }

 private:
  void write_out() {
    file_.write(packets_.bytes().view());
    packets_.bytes().clear();
  }

  // The first packet, and the host's. Whatever the trace's clock is, it is called BOOTTIME: that is the one
  // clock which Perfetto takes to be the same on all machines.
  void add_clocks(const TraceInfo& trace) {
    enum Field : Tag { kClock = 1, kPrimary = 2, kClockId = 1, kReading = 2 };
    enum ClockId : uint32_t { kRealtime = 1, kBoottime = 6 };
    packets_.add(kHostMachine, [&](Message& body) {
      Message snapshot(body, packet::kClockSnapshot);
      const auto add_clock = [&](ClockId id, Nanos reading) {
        Message clock(snapshot, kClock);
        clock.add_integer(kClockId, id);
        clock.add_integer(kReading, timestamp_of(reading));
      };
      add_clock(kBoottime, trace.start);
      if (trace.wall_clock_at_start != 0ns) add_clock(kRealtime, trace.wall_clock_at_start);
      snapshot.add_integer(kPrimary, kBoottime);
    });
  }

  // Without a release, Perfetto reads task states as those of Linux 4.4.
  void add_system(const MachineInfo& machine) {
    enum Field : Tag {
      kUtsname = 1,
      kCpus = 8,
      kMachineName = 17,
      kSysname = 1,
      kRelease = 3,
      kArchitecture = 4
    };
    packets_.add(machine.id, [&](Message& body) {
      Message system(body, packet::kSystemInfo);
      add_text(system, kMachineName, machine.name);
      if (machine.system.release.empty()) return;
      system.add_integer(kCpus, machine.system.cpus);
      Message names(system, kUtsname);
      names.add_bytes(kSysname, "Linux");
      add_text(names, kRelease, machine.system.release);
      add_text(names, kArchitecture, machine.system.architecture);
    });
  }

  void add_thread(MachineId machine, const ThreadName& thread) {
    enum Field : Tag {
      kProcess = 1,
      kThread = 2,
      kId = 1,
      kParent = 2,
      kCommandLine = 3,
      kName = 2,
      kOwner = 3
    };
    if (thread.pid <= Pid{0}) return;
    packets_.add(machine, [&](Message& body) {
      Message tree(body, packet::kProcessTree);
      if (raw(thread.tid) == raw(thread.pid)) {
        Message process(tree, kProcess);
        process.add_integer(kId, raw(thread.pid));
        process.add_integer(kParent, 0);
        // Perfetto cuts this at its first space.
        std::string name = tracks_.qualified(machine, thread.name);
        std::replace(name.begin(), name.end(), ' ', '_');
        add_text(process, kCommandLine, name);
      }
      Message entry(tree, kThread);
      entry.add_integer(kId, raw(thread.tid));
      add_text(entry, kName, thread.name);
      entry.add_integer(kOwner, raw(thread.pid));
    });
  }

  OutputFile file_;
  EventRoles roles_{catalog()};
  Packets packets_;
  Tracks tracks_{catalog(), packets_};
  KernelEvents kernel_{catalog(), packets_};
  TrackEvents track_events_{catalog(), packets_, tracks_};
  VcpuTracker vcpus_{
      catalog(), [this](const VcpuInterval& interval) { draw(interval, catalog(), tracks_, track_events_); }};
};

}  // namespace

std::unique_ptr<Sink> make_perfetto_sink(OutputFile file) {
  return std::make_unique<PerfettoSink>(std::move(file));
}

}  // namespace hvtrace
