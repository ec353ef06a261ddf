#include "export/perfetto_sink.hpp"

#include "base/overloaded.hpp"
#include "export/perfetto/ftrace_messages.hpp"
#include "export/perfetto/kernel_events.hpp"
#include "export/perfetto/kernel_slices.hpp"
#include "export/perfetto/packed_file.hpp"
#include "export/perfetto/vcpu_slices.hpp"
#include "export/time_shift.hpp"
#include "model/stacks.hpp"

namespace hvtrace {
namespace {

using namespace perfetto;

class PerfettoSink final : public Consumer {
 public:
  PerfettoSink(OutputFile file, PerfettoOptions options)
      : file_(std::move(file), options.compress), explained_(std::move(options.explained)) {}

  void define(const Definition& definition) override {
    std::visit(Overloaded{
                   [&](const TraceInfo& trace) { add_clocks(trace); },
                   [&](const MachineInfo& machine) { add_system(machine); },
                   [&](const ThreadInfo& info) { add_thread(info.machine, info.thread); },
                   [&](const SchemaInfo& info) { add_schema(info.schema); },
                   [&](const LaneInfo& lane) {
                     if (lane.spec.kind == LaneKind::kCpu) file_.pack_tighter();
                   },
                   [](const auto&) {},
               },
               definition);
  }

  void consume(std::span<const Event> events) override {
    vcpus_.update(events);
    for (const Event& event : events) {
      if (packets_.bytes().size() >= PackedFile::kFullRunBytes) write_out();
      const Use use = uses_[raw(event.schema)];
      if (use == Use::kSample && event.tid != kNoTid) {
        stacks_.add_sample(event, roles_.of(event));
      } else if (kernel_.try_add(event)) {
        kernel_slices_.add(event);
        if (use == Use::kWithStack) add_stack(event);
      } else if (!kernel_.has_drawn(event)) {
        add_on_track(event);
      }
    }
  }

  void flush() override {
    kernel_.flush();
    write_out();
    file_.flush();
  }
  void finish() override {
    vcpus_.finish();
    draw_explanations();
    flush();
  }

 private:
  enum class Use : uint8_t { kPlain, kSample, kWithStack };

  void write_out() {
    file_.add(packets_.bytes().view());
    packets_.bytes().clear();
  }

  void add_schema(const Schema& schema) {
    const bool is_sample = schema.full_name() == kSampleEvent && schema.kind == EventKind::kInstant;
    has_profile_ |= is_sample;
    uses_.push_back(is_sample ? Use::kSample : schema.find("stack") ? Use::kWithStack : Use::kPlain);
    kernel_slices_.add_schema(schema);
  }

  void add_on_track(const Event& event) {
    const EventRole& role = roles_.of(event);
    if (role.marks_loss) {
      kernel_.note_gap(event.lane);
      kernel_slices_.note_gap(event.lane);
    }
    track_events_.add(event, role);
  }

  // Perfetto makes one flame graph of all samples, so tracepoints' stacks go there only in a trace with no
  // profile.
  void add_stack(const Event& event) {
    const MachineId machine = catalog().source_of(event.lane).machine;
    const uint64_t stack = stacks_.intern(machine, event);
    if (stack == 0) return;
    track_events_.add_stack(tracks_.kernel_thread(machine, event.tid), event, stack);
    if (!has_profile_) stacks_.add_sample(event, roles_.of(event));
  }

  // Each slow slice is drawn once more, with its steps under it. Those that overlap get rows of one name.
  void draw_explanations() {
    std::sort(explained_.begin(), explained_.end(),
              [](const auto& a, const auto& b) { return a.start < b.start; });
    std::vector<std::pair<Track, Nanos>> rows;  // Each with the end of its last slice.
    for (const ExplainedSlice& slice : explained_) {
      auto row =
          std::find_if(rows.begin(), rows.end(), [&](const auto& one) { return one.second <= slice.start; });
      if (row == rows.end())
        row = rows.emplace(row, tracks_.explanation("Answer: why the slowest were slow"), slice.start);
      row->second = slice.start + slice.duration;
      track_events_.begin_derived(row->first, "hvtrace.why", "slow " + slice.name, slice.start,
                                  {{"thread", slice.thread}});
      for (const ExplainedSlice::Step& step : slice.steps) {
        track_events_.add_derived(row->first, "hvtrace.why",
                                  step.culprit.empty() ? step.kind : step.kind + ": " + step.culprit,
                                  step.start, step.start + step.duration, {{"step", step.action}});
      }
      track_events_.add_bare_end(row->first, row->second);
      if (packets_.bytes().size() >= PackedFile::kFullRunBytes) write_out();
    }
  }

  // The first packet, and the host's. Whatever the trace's clock is, it is called BOOTTIME: that is the one
  // clock which Perfetto takes to be the same on all machines.
  void add_clocks(const TraceInfo& trace) {
    enum Field : Tag { kClock = 1, kPrimary = 2, kClockId = 1, kReading = 2 };
    enum ClockId : uint32_t { kRealtime = 1, kBoottime = 6 };
    if (!std::exchange(has_clocks_, true)) packets_.shift = shift_for(trace, file_.path());
    packets_.add(kHostMachine, [&](Message& body) {
      Message snapshot(body, packet::kClockSnapshot);
      const auto add_clock = [&](ClockId id, uint64_t reading) {
        Message clock(snapshot, kClock);
        clock.add_integer(kClockId, id);
        clock.add_integer(kReading, reading);
      };
      add_clock(kBoottime, packets_.timestamp_of(trace.start));
      if (trace.wall_clock_at_start > 0ns) add_clock(kRealtime, raw(as_ticks(trace.wall_clock_at_start)));
      snapshot.add_integer(kPrimary, kBoottime);
      if (packets_.shift != 0ns) snapshot.add_integer(kOwnField, packets_.shift.count());
    });
  }

  // Without a release, Perfetto reads task states as those of Linux 4.4.
  void add_system(const MachineInfo& machine) {
    enum Field : Tag {
      kUtsname = 1,
      kWriter = 4,
      kCpus = 8,
      kMachineName = 17,
      kSysname = 1,
      kRelease = 3,
      kArchitecture = 4
    };
    packets_.add(machine.id, [&](Message& body) {
      Message system(body, packet::kSystemInfo);
      add_text(system, kMachineName, machine.name);
      system.add_bytes(kWriter, kOwnWriter);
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
        process.add_integer(kParent, std::max(raw(thread.parent), 0));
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

  PackedFile file_;
  std::vector<ExplainedSlice> explained_;
  bool has_clocks_ = false;
  bool has_profile_ = false;
  std::vector<Use> uses_;  // By schema.
  EventRoles roles_{catalog()};
  Packets packets_;
  Tracks tracks_{catalog(), packets_};
  CallStacks stacks_{catalog(), packets_};
  KernelEvents kernel_{catalog(), packets_, stacks_};
  TrackEvents track_events_{catalog(), packets_, tracks_};
  KernelSlices kernel_slices_{catalog(), tracks_, track_events_};
  VcpuTracker vcpus_{
      catalog(), [this](const VcpuInterval& interval) { draw(interval, catalog(), tracks_, track_events_); }};
};

}  // namespace

std::unique_ptr<Sink> make_perfetto_sink(OutputFile file, PerfettoOptions options) {
  return std::make_unique<PerfettoSink>(std::move(file), std::move(options));
}

}  // namespace hvtrace
