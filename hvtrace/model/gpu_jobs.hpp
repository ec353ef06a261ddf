// The one tracker of the GPU work that a kernel's own events show: the scheduler's jobs, virtio-gpu's
// commands, and waits for fences.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <span>

#include "record/catalog.hpp"

namespace hvtrace {

inline constexpr std::string_view kGpuJobCategory = "drm";
// The names of their sources start with this.
inline constexpr std::string_view kGpuJobSource = "DRM ";

// The tracepoints that the tracker reads, as patterns.
std::span<const char* const> gpu_job_patterns();
bool is_gpu_job_event(const Schema& schema);

struct GpuJob {
  enum class Kind : uint8_t { kScheduled, kVirtio, kFenceWait };

  Kind kind = Kind::kScheduled;
  MachineId machine{};
  std::string device{};
  std::string queue{};
  std::string name{};
  uint64_t id = 0;         // The job's, or the fence's number.
  Tid submitter = kNoTid;  // For a wait, the thread that made the fence.
  Tid waiter = kNoTid;
  // Each is 0 if it was not seen.
  Nanos queued{};
  Nanos handed_over{};  // To the hardware, which may still have earlier jobs to run.
  Nanos start{};
  Nanos end{};
  Nanos error{};
};

class GpuJobTracker {
 public:
  struct Listener {
    std::function<void(const GpuJob&)> ended;
    // It has no span, for that cause.
    std::function<void(const GpuJob&, std::string_view)> lost;
  };

  // The catalog follows the stream.
  GpuJobTracker(const Catalog& catalog, Listener listener)
      : catalog_(catalog), listener_(std::move(listener)) {}

  // Whether the catalog has any of the events, so that update() has something to do.
  bool has_events();
  // Takes the whole stream, in order.
  void update(std::span<const Event> events);
  // All that has not ended is lost.
  void finish();

 private:
  enum class Step : uint8_t {
    kNone,
    kJobQueued,
    kJobRun,
    kJobDone,
    kCommandQueued,
    kCommandAnswered,
    kFenceMade,
    kWaitBegins,
    kWaitEnds,
    kGap,  // A marker: the machine's records are missing.
  };
  // A job by its fence, a command by its place in its queue, or a wait by its thread.
  using Key = std::tuple<MachineId, GpuJob::Kind, uint64_t, uint64_t>;
  using FenceKey = std::tuple<MachineId, uint64_t, uint64_t>;
  struct LastJob {
    Nanos handed_over{};
    Nanos end{};
  };
  class Fields;

  static Step step_of(const Schema& schema);
  friend bool is_gpu_job_event(const Schema& schema);

  void follow_job(const Event& event, Step step, MachineId machine, const Fields& fields);
  void follow_command(const Event& event, Step step, MachineId machine, const Fields& fields);
  void follow_fence(const Event& event, Step step, MachineId machine, const Fields& fields);
  GpuJob& begin(const Key& key, GpuJob job);
  void end(const Key& key, const Event& event);
  void give_up(std::string_view cause, std::optional<MachineId> machine);

  const Catalog& catalog_;
  Listener listener_;
  std::vector<Step> steps_;  // By schema.
  bool has_events_ = false;
  std::map<Key, GpuJob> open_;
  uint64_t commands_ = 0;
  std::map<std::tuple<MachineId, std::string, std::string>, LastJob> last_jobs_;  // By device and queue.
  std::map<FenceKey, Tid> fence_makers_;
  std::deque<FenceKey> fences_;  // The oldest first.
};

}  // namespace hvtrace
