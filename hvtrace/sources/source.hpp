// What a collector asks of each kind of source: the kernel, and the programs that use the SDK.
#pragma once

#include <optional>

#include "base/event_loop.hpp"
#include "sources/reporter.hpp"

namespace hvtrace {

// What a collector shares with its sources. It outlives them.
struct SourceContext {
  EventLoop& loop;
  Reporter report;
  // A source calls these from its own callbacks on the loop, never from inside a call by the collector.
  std::function<void()> on_change;     // What it owes may have changed.
  std::function<void()> request_poll;  // A buffer is filling, or there is a new one to watch.

  bool held = false;        // No records may be taken, so that they pile up and are counted at their writers.
  bool pass_pages = false;  // The receiver of the reports decodes wire::Pages.
  std::optional<std::vector<Tid>> vcpu_threads{};  // Of the recorded VMs. Nothing if they are not known.
  std::vector<Pid> own_processes{};                // hvtrace's processes, other than this one.
  std::vector<std::string>
      warnings{};  // About the latest request. Sources add to it until they are not busy.
  uint32_t sources_added = 0;
  bool records_switches = false;  // The kernel's source has been asked for sched_switch, and can record it.

  LocalSourceId next_id() { return LocalSourceId{sources_added++}; }
};

// One kind of source, which may stand for any number of the sources in a trace. All calls come on the loop's
// thread. A recording is configure(), any mix of configure(), poll() and flush(), then stop() and finish().
class Source {
 public:
  using Warnings = std::vector<std::string>;
  // The calls whose results may arrive after they have returned.
  enum class Call : uint8_t { kConfigure, kFlush, kStop, kList };

  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  // Throws Error for a request that is plainly wrong. Every source is asked before any is configured.
  virtual void check(const wire::Start& /*request*/) const {}
  // Records what `request` wants from now on, with no gap in what stays. If it throws Error, nothing changes.
  virtual void configure(const wire::Start& request) = 0;
  // Empties the buffers that are filling. Returns how soon it wants the next call, or kNever if it will
  // request that itself.
  virtual Nanos poll() = 0;
  // Reports its records and watermarks. `now` was read before the call.
  virtual void flush(Nanos now) = 0;
  // Reports a wire::Listing for each source.
  virtual void list() = 0;
  // Tells its writers to make no more records.
  virtual void stop() = 0;
  // Reports what is left and the end of each source, without waiting for any writer.
  virtual void finish() = 0;

  // Whether its own work for configure() or finish() is still going on, away from the loop.
  virtual bool busy() const { return false; }
  // Blocks until it is not busy.
  virtual void complete() {}
  // Whether its writers have yet to answer the latest such call. They are not waited for without end.
  virtual bool owes(Call /*call*/) const { return false; }
  // The context's lists of threads or processes have changed.
  virtual void follow_context() {}
  // Reports the scheduler's and KVM's records up to now, if it has any, with no watermark.
  virtual void catch_up() {}
  // Reports what was recorded since boot, before any collector ran. Throws Error.
  virtual void take_early_records() {}
};

}  // namespace hvtrace
