// Turns the entries in per-CPU buffers into one source's reports.
//
// It reports either Records, or the Pages themselves for the receiver to decode. In the second case it only
// skims each page for threads that need a name. Stacks, device taps and chosen processes need this machine's
// symbols or state, so while any of them is in use it reports Records.
#pragma once

#include <list>
#include <map>
#include <set>

#include "sources/kernel/backlog.hpp"
#include "sources/kernel/cpu_buffer.hpp"
#include "sources/kernel/device_tap.hpp"
#include "sources/kernel/stack_names.hpp"
#include "sources/kernel/thread_table.hpp"

namespace hvtrace {

inline constexpr std::string_view kStackField = "stack";

class TracepointReader {
 public:
  // What becomes of a tracepoint's entries.
  struct Use {
    bool recorded = false;
    bool stack = false;  // The kernel follows each with its stack.
    DeviceTap* device = nullptr;
    LocalSchemaId device_schema{};
    bool without_own = false;  // Those of hvtrace's own processes are left out.
    bool for_our_vms = false;  // Of KVM, and only in the default set.
  };

  // These name threads, so they are read even where their records are not wanted.
  static bool names_threads(const std::string& name);

  TracepointReader(wire::SourceAdded source, const Reporter& report)
      : source_(std::move(source)), report_(report) {}

  // Adds a lane for each of these CPUs that has none yet. `buffers` must outlive the reader. Throws Error.
  // `buffer_pages` is the size of each, or 0 if that is not known.
  void open(const TraceBuffers& buffers, const std::vector<uint32_t>& cpus, uint32_t first_lane = 0,
            size_t buffer_pages = 0);
  // The trace_pipe_raw of each lane.
  std::vector<int> pipes() const;
  // Reports the source and the lanes that are new. Nothing is reported, or may be asked below, before this.
  void announce();

  // Entries of a tracepoint that has not been given here count as malformed. Throws Error.
  void use(std::shared_ptr<const Tracepoint> tracepoint, const Use& use);
  void name_stacks(const StackLayout& layout, StackNames names);
  // From this time on the kernel has its triggers for stacks. If then none comes, a warning says so.
  void expect_stacks(Ticks from) { stacks_expected_from_ = from; }
  // Other processes' events are left out, but for the scheduler's. Empty for all.
  void limit_processes(std::vector<Pid> processes) { processes_ = std::move(processes); }
  // The kernel's filter leaves out the threads that these have had for a while, and the reader the newer
  // ones.
  void set_own_processes(std::vector<Pid> processes) { own_processes_ = std::move(processes); }
  // Events that are for our VMs are left out unless they are of these threads. Empty for all.
  void limit_vcpus(std::vector<Tid> threads);
  void allow_pages(bool allowed) { pages_allowed_ = allowed; }
  void name_all_threads();

  // Reads up to the first entry after `until`, since reading makes events of its own. With `cut`, leaves out
  // that entry and all after it. Returns the most pages that one CPU had.
  size_t drain(Ticks until, bool cut = false);
  // After the kernel may have reset its counts.
  void recount_losses();
  // Reports the last records and losses, and the source's end.
  void finish();

 private:
  enum class Owner : uint8_t { kChosen, kOther, kUnknown };
  struct Known {
    std::shared_ptr<const Tracepoint> tracepoint;
    Use use;
    bool naming;
    bool for_any_pid;
    LocalSchemaId schema;
  };
  using Event = std::shared_ptr<const Known>;
  struct Cpu {
    LocalLaneId lane;
    uint32_t number;
    CpuBuffer buffer;
    size_t buffer_pages;
    size_t pages_since_count = 0;  // Since the kernel was last asked for its losses.
    bool announced = false;
    bool lost_lately = false;
    Backlog<Event> backlog{};
    // What has yet to be reported. At most one of these has entries, and the chunk has the losses.
    Chunk chunk{};
    std::string pages{};
  };

  LocalSchemaId define(const Schema& schema);
  size_t drain(Cpu& cpu, Ticks until, bool cut);
  bool passes_pages(const Cpu& cpu) const;
  const Known* known_for(std::string_view entry) const;
  // Both return the time of the page's last entry.
  Ticks pass_on(Cpu& cpu, const TracePage& page);
  Ticks decode(Cpu& cpu, const TracePage& page, Ticks last_wanted);
  void take(Cpu& cpu, const TraceEntry& entry);
  void take_stack(Cpu& cpu, std::string_view entry);
  void warn_of_missing_stacks(size_t least);
  void release(Cpu& cpu, Ticks give_up_before);
  Owner owner_of(const Known& event, Tid tid);
  void learn_name(const Known& event, Ticks when, Tid running);
  void report_names();
  void report_layouts();
  void send(Cpu& cpu);

  wire::SourceAdded source_;
  const Reporter& report_;
  bool announced_ = false;
  std::list<Cpu> cpus_;
  std::vector<Event> by_type_;
  std::multimap<std::string, std::pair<Schema, LocalSchemaId>> schemas_;  // By name.
  std::optional<uint16_t> stack_type_;
  std::optional<StackLayout> stack_layout_;
  std::optional<StackNames> stack_names_;
  Ticks stacks_expected_from_{UINT64_MAX};
  size_t stackless_ = 0;           // Events whose expected stack did not come.
  bool stacks_explained_ = false;  // A stack came, or a buffer overflowed, or the user was warned.
  std::vector<Tid> vcpus_;         // Sorted.
  std::vector<Pid> processes_;
  std::vector<Pid> own_processes_;
  bool pages_allowed_ = false;
  std::set<uint16_t> needed_here_;    // The types that have a stack or feed a device.
  std::set<uint16_t> stale_layouts_;  // The types whose present use the receiver has not been told.
  PageBatch batch_;
  ThreadTable threads_;
  std::vector<Value> values_;
};

}  // namespace hvtrace
