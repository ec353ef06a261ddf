// Turns the entries in one set of per-CPU buffers into a source's reports.
#pragma once

#include <memory>

#include "kernel/cpu_buffer.hpp"
#include "kernel/device_tap.hpp"
#include "kernel/thread_table.hpp"
#include "kernel/tracepoint.hpp"

namespace hvtrace {

// "sched:sched_switch" is in "events/sched/sched_switch".
std::string folder_of_tracepoint(const std::string& name);

class TracepointReader {
 public:
  // These name threads, so they are read even where their records are not wanted.
  static bool names_threads(const std::string& name);

  // Reports the source and its lanes. The buffers' size and clock are set by now.
  TracepointReader(const TraceBuffers& buffers, const wire::SourceAdded& source, const Reporter& report);

  // Entries of a tracepoint that has not been given to one of these count as malformed.
  void add(Tracepoint tracepoint, bool wanted);
  void add(Tracepoint tracepoint, DeviceTap& device, LocalSchemaId schema);
  void name_all_threads();

  // Reads up to the first entry after `until`, since reading makes events of its own. With `cut`, leaves out
  // that entry and the rest of its page. Returns the most pages that one CPU had.
  size_t drain(Ticks until, bool cut = false);
  // Reports the last losses, and the source's end.
  void finish();

 private:
  enum class Naming : uint8_t { kNone, kCreation, kRename };
  struct Known {
    Tracepoint tracepoint;
    Naming naming = Naming::kNone;
    std::optional<LocalSchemaId> schema{};
    DeviceTap* device = nullptr;
    LocalSchemaId device_schema{};
  };
  struct Cpu {
    LocalLaneId lane;
    CpuBuffer buffer;
  };

  Known& known(Tracepoint tracepoint);
  size_t drain(Cpu& cpu, Ticks until, bool cut);
  void append(const CpuBuffer::Entry& entry, Chunk& chunk);
  void learn_name(const Known& event, Ticks when, Tid running);
  void report_names();

  LocalSourceId id_;
  const Reporter& report_;
  std::vector<Cpu> cpus_;
  std::vector<std::unique_ptr<Known>> by_type_;
  uint16_t schemas_ = 0;
  ThreadTable threads_;
  std::vector<Value> values_;
};

}  // namespace hvtrace
