// Kernel records as ftrace bundles, from which Perfetto draws its scheduler, its interrupts, system calls,
// work items, reclaim and trace markers.
#pragma once

#include <vector>

#include "export/perfetto/call_stacks.hpp"
#include "export/perfetto/compact_sched.hpp"
#include "export/perfetto/native_events.hpp"

namespace hvtrace::perfetto {

class KernelEvents {
 public:
  KernelEvents(const Catalog& catalog, Packets& packets, CallStacks& stacks)
      : catalog_(catalog), packets_(packets), stacks_(stacks) {}

  // False if the event belongs on a track, and not here.
  bool try_add(const Event& event) {
    if (event.tid == kNoTid) return false;
    const LaneSpec& lane = catalog_.lane(event.lane).spec;
    return lane.kind == LaneKind::kCpu && lane.cpu < kMaxCpus && add_if_instant(event);
  }
  // Whether the record was made of a trace marker that has just been added, and that Perfetto draws by
  // itself.
  bool has_drawn(const Event& event) const;
  // Records were lost on this lane, after those added so far.
  void note_gap(LaneId lane);
  void flush();

 private:
  static constexpr uint32_t kMaxCpus = 1024;

  // The reader sorts a bundle by time, and like events compress better side by side. So each event is put in
  // one of a few groups, and a bundle is written group by group.
  static constexpr size_t kGroups = 61;
  struct Run {
    uint32_t start;  // In the bundle's events. It ends where the next starts.
    uint8_t group;
  };

  struct Bundle {
    LaneId lane{};
    ByteBuffer events;
    std::vector<Run> runs;
    CompactSched compact;
    Nanos error{};  // The largest of its events' bounds.
    bool after_gap = false;
    Nanos last_time = -kNever;
    // As of the last switch.
    Tid running = kNoTid;
    std::string running_name;
    uint64_t running_priority = 0;
  };

  bool add_if_instant(const Event& event);
  void learn_schemas();
  void add_native(Bundle& bundle, const Event& event, const NativeEvent& native, uint64_t state = 0);
  void add_generic(Bundle& bundle, const Event& event);
  void add_switch(Bundle& bundle, const Event& event, const NativeEvent& native);
  void add_waking(Bundle& bundle, const Event& event, const NativeEvent& native);
  void add_print(Bundle& bundle, const Event& event, const NativeEvent& native);
  bool may_be_compact(const Bundle& bundle, const Event& event) const;
  void bridge_missing_switch(Bundle& bundle, const Event& event);
  void end_thread(Bundle& bundle, const Event& event);
  uint64_t state_for_viewer(LaneId lane, uint64_t state);
  static void choose_group(Bundle& bundle, const Event& event, const NativeEvent& native);
  void add_grouped(Message& message, const Bundle& bundle);
  void flush(Bundle& bundle);

  const Catalog& catalog_;
  Packets& packets_;
  CallStacks& stacks_;
  std::vector<NativeEvent> natives_;              // By schema.
  std::vector<std::unique_ptr<Bundle>> bundles_;  // By lane; null for one that is no CPU.
  bool has_thread_ends_ = false;                  // The trace has the kernel's own.
  std::array<ByteBuffer, kGroups> groups_;        // Empty between flushes.
  std::map<MachineId, Nanos> last_markers_;
  std::unordered_map<uint64_t, uint64_t> states_;  // For the viewer, by machine and state.
};

}  // namespace hvtrace::perfetto
