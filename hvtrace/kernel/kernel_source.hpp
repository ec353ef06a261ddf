// This machine's tracepoints as a source, with a lane for each CPU.
#pragma once

#include <memory>

#include "collector/reporter.hpp"
#include "kernel/cpu_buffer.hpp"
#include "kernel/thread_table.hpp"
#include "kernel/tracepoint.hpp"
#include "record/patterns.hpp"

namespace hvtrace {

class KernelSource {
 public:
  // Null if the filter wants no tracepoint, or, with a warning, if the kernel cannot be traced. Throws Error
  // if the filter names a tracepoint that cannot be had. `report` must outlive the source.
  static std::unique_ptr<KernelSource> start(const EventFilter& filter, size_t buffer_bytes, LocalSourceId id,
                                             const Reporter& report, std::vector<std::string>& warnings);
  static wire::Listing list();

  KernelSource(const std::string& tracefs, LocalSourceId id, const Reporter& report)
      : instance_(tracefs), id_(id), report_(report) {}

  // Drains the buffers if that is due. Returns whether one was filling fast.
  bool poll();
  // `now` was read before the call.
  void flush(Nanos now);
  // Makes no more records.
  void pause();
  // Reports what is left, and the source's end.
  void finish();

 private:
  // Tracepoints that name threads are on even if the filter does not want their records.
  enum class Naming : uint8_t { kNone, kCreation, kRename };
  struct Enabled {
    Tracepoint tracepoint;
    std::optional<LocalSchemaId> schema;
    Naming naming = Naming::kNone;
  };
  struct Cpu {
    LocalLaneId lane;
    CpuBuffer buffer;
  };

  void enable(const std::string& name, bool wanted);
  void begin(size_t buffer_bytes);
  bool drain_all();
  bool drain(Cpu& cpu);
  void append(const CpuBuffer::Entry& entry, Chunk& chunk);
  void learn_name(const Enabled& event, Ticks when, Tid running);
  void report_names();

  TracefsInstance instance_;
  LocalSourceId id_;
  const Reporter& report_;
  std::vector<Cpu> cpus_;
  std::vector<std::unique_ptr<Enabled>> by_type_;
  size_t schemas_ = 0;
  size_t buffer_pages_ = 0;
  ThreadTable threads_;
  std::vector<Value> values_;
  Nanos previous_flush_{};
  Nanos next_poll_{};
};

}  // namespace hvtrace
