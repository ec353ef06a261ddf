#include "model/gpu_jobs.hpp"

#include <algorithm>
#include <array>

namespace hvtrace {
namespace {

// A driver has a few hundred in flight. With more than this, ends are being missed.
constexpr size_t kMostOpenJobs = 16'384;
constexpr size_t kMostKnownFences = 16'384;
constexpr size_t kMostKnownQueues = 4096;

constexpr uint64_t kVirtioFenceFlag = 1;
constexpr uint64_t kVirtioCursorQueue = 1;

// As in the virtio specification, less VIRTIO_GPU_CMD_.
std::string virtio_command_name(uint64_t type) {
  static constexpr std::array k2d{"GET_DISPLAY_INFO",
                                  "RESOURCE_CREATE_2D",
                                  "RESOURCE_UNREF",
                                  "SET_SCANOUT",
                                  "RESOURCE_FLUSH",
                                  "TRANSFER_TO_HOST_2D",
                                  "RESOURCE_ATTACH_BACKING",
                                  "RESOURCE_DETACH_BACKING",
                                  "GET_CAPSET_INFO",
                                  "GET_CAPSET",
                                  "GET_EDID",
                                  "RESOURCE_ASSIGN_UUID",
                                  "RESOURCE_CREATE_BLOB",
                                  "SET_SCANOUT_BLOB"};
  static constexpr std::array k3d{
      "CTX_CREATE",         "CTX_DESTROY",         "CTX_ATTACH_RESOURCE",   "CTX_DETACH_RESOURCE",
      "RESOURCE_CREATE_3D", "TRANSFER_TO_HOST_3D", "TRANSFER_FROM_HOST_3D", "SUBMIT_3D",
      "RESOURCE_MAP_BLOB",  "RESOURCE_UNMAP_BLOB"};
  static constexpr std::array kCursor{"UPDATE_CURSOR", "MOVE_CURSOR"};
  return type - 0x100 < k2d.size()       ? k2d[type - 0x100]
         : type - 0x200 < k3d.size()     ? k3d[type - 0x200]
         : type - 0x300 < kCursor.size() ? kCursor[type - 0x300]
                                         : "command";
}

}  // namespace

// A record's fields by name. Kernels differ in which they have, and a schema may come from anybody.
class GpuJobTracker::Fields {
 public:
  Fields(const Schema& schema, const Event& event) : schema_(schema), event_(event) {}

  bool has(std::string_view name) const { return schema_.find(name).has_value(); }
  // 0 if there is none. Some exports keep an address as text.
  uint64_t number(std::string_view name) const {
    const auto field = schema_.find(name);
    if (!field) return 0;
    return has_tail(schema_.fields[*field].type) ? std::hash<std::string_view>{}(event_.text(schema_, *field))
                                                 : event_.payload[*field];
  }
  // Empty if there is none. Older kernels record only the address of a name.
  std::string text(std::string_view name) const {
    const auto field = schema_.find(name);
    const bool is_text = field && schema_.fields[*field].type == FieldType::kString;
    return is_text ? std::string(event_.text(schema_, *field).substr(0, kMaxNameBytes / 4)) : "";
  }

 private:
  const Schema& schema_;
  const Event& event_;
};

std::span<const char* const> gpu_job_patterns() {
  static constexpr std::array kPatterns{"gpu_scheduler:*", "virtio_gpu:*", "dma_fence:dma_fence_init",
                                        "dma_fence:dma_fence_wait_*"};
  return kPatterns;
}

// Linux 6.17 renamed the scheduler's events. Their names alone are enough, since LTTng gives no category.
GpuJobTracker::Step GpuJobTracker::step_of(const Schema& schema) {
  constexpr std::pair<std::string_view, Step> kSteps[] = {{"drm_sched_job", Step::kJobQueued},
                                                          {"drm_run_job", Step::kJobRun},
                                                          {"drm_sched_process_job", Step::kJobDone},
                                                          {"drm_sched_job_queue", Step::kJobQueued},
                                                          {"drm_sched_job_run", Step::kJobRun},
                                                          {"drm_sched_job_done", Step::kJobDone},
                                                          {"virtio_gpu_cmd_queue", Step::kCommandQueued},
                                                          {"virtio_gpu_cmd_response", Step::kCommandAnswered},
                                                          {"dma_fence_init", Step::kFenceMade},
                                                          {"dma_fence_wait_start", Step::kWaitBegins},
                                                          {"dma_fence_wait_end", Step::kWaitEnds}};
  if (schema.kind != EventKind::kInstant) return Step::kNone;
  if (schema.category == "hvtrace")
    return schema.name == "lost" || schema.name == "detach" ? Step::kGap : Step::kNone;
  const auto* found = std::ranges::find(kSteps, schema.name, &std::pair<std::string_view, Step>::first);
  return found != std::end(kSteps) ? found->second : Step::kNone;
}

bool is_gpu_job_event(const Schema& schema) {
  const GpuJobTracker::Step step = GpuJobTracker::step_of(schema);
  return step != GpuJobTracker::Step::kNone && step != GpuJobTracker::Step::kGap;
}

bool GpuJobTracker::has_events() {
  while (steps_.size() < catalog_.schemas().size()) {
    const Step step = steps_.emplace_back(step_of(catalog_.schemas()[steps_.size()]));
    has_events_ |= step != Step::kNone && step != Step::kGap;
  }
  return has_events_;
}

void GpuJobTracker::update(std::span<const Event> events) {
  if (!has_events()) return;
  for (const Event& event : events) {
    const Step step = steps_[raw(event.schema)];
    if (step == Step::kNone) continue;
    const SourceInfo& source = catalog_.source_of(event.lane);
    const Schema& schema = catalog_.schema(event.schema);
    if (step == Step::kGap) {
      const bool lost = schema.name == "lost";
      if (source.role == (lost ? SourceRole::kKernel : SourceRole::kCollector))
        give_up(lost ? "kernel records were lost" : "its machine went away", source.machine);
    } else if (source.role == SourceRole::kKernel) {
      const auto follow = step <= Step::kJobDone           ? &GpuJobTracker::follow_job
                          : step <= Step::kCommandAnswered ? &GpuJobTracker::follow_command
                                                           : &GpuJobTracker::follow_fence;
      (this->*follow)(event, step, source.machine, Fields(schema, event));
    }
  }
}

// A key that begins again has missed its end.
GpuJob& GpuJobTracker::begin(const Key& key, GpuJob job) {
  if (open_.size() >= kMostOpenJobs) give_up("too many were unfinished", std::nullopt);
  const auto [entry, is_new] = open_.try_emplace(key);
  if (!is_new) listener_.lost(entry->second, "its end was not seen");
  return entry->second = std::move(job);
}

// The hardware is handed a few jobs at a time, and runs one when the one before it has ended. An end with no
// begin is of work from before the recording.
void GpuJobTracker::end(const Key& key, const Event& event) {
  const auto entry = open_.extract(key);
  if (!entry) return;
  GpuJob& job = entry.mapped();
  if (job.handed_over == 0ns || event.time < job.handed_over)
    return listener_.lost(job, "its start was not seen");
  job.start = job.handed_over;
  job.end = event.time;
  job.error = std::max(job.error, event.error);
  if (job.kind != GpuJob::Kind::kFenceWait) {
    if (last_jobs_.size() == kMostKnownQueues) last_jobs_.clear();
    LastJob& last = last_jobs_[{job.machine, job.device, job.queue}];
    if (last.handed_over <= job.handed_over) job.start = std::clamp(last.end, job.start, job.end);
    last = {job.handed_over, job.end};
  }
  listener_.ended(job);
}

void GpuJobTracker::follow_job(const Event& event, Step step, MachineId machine, const Fields& fields) {
  const bool by_number = fields.has("fence_seqno");
  const Key key{machine, GpuJob::Kind::kScheduled, fields.number(by_number ? "fence_context" : "fence"),
                fields.number("fence_seqno")};
  if (step == Step::kJobDone) return end(key, event);
  const auto found = open_.find(key);
  const bool was_queued = step == Step::kJobRun && found != open_.end() && found->second.handed_over == 0ns;
  const std::string device = fields.text("dev");
  const std::string ring = fields.text("name");
  GpuJob& job = was_queued ? found->second
                           : begin(key, {GpuJob::Kind::kScheduled, machine,
                                         device.empty() ? "scheduler" : device, ring.empty() ? "ring" : ring,
                                         "job", fields.number(by_number ? "fence_seqno" : "id")});
  job.error = std::max(job.error, event.error);
  (step == Step::kJobQueued ? job.queued : job.handed_over) = event.time;
  if (step == Step::kJobQueued) job.submitter = event.tid;
}

// Since Linux 6.4 a command has a number. Before that, one with a fence is known by it, the others are
// answered in their order, and the cursor's have no answer.
void GpuJobTracker::follow_command(const Event& event, Step step, MachineId machine, const Fields& fields) {
  const uint64_t queue = fields.number("vq");
  const bool numbered = fields.has("seqno");
  if (!numbered && queue == kVirtioCursorQueue) return;
  const bool fenced = !numbered && (fields.number("flags") & kVirtioFenceFlag) != 0;
  const uint64_t id = fields.number(numbered ? "seqno" : "fence_id");
  const uint64_t list = fields.number("dev") << 32 ^ queue << 1 ^ (fenced ? 1 : 0);
  Key key{machine, GpuJob::Kind::kVirtio, list, numbered || fenced ? id : 0};
  if (step == Step::kCommandAnswered) {
    const auto first = open_.lower_bound(key);
    if (!numbered && !fenced && first != open_.end()) std::get<3>(key) = std::get<3>(first->first);
    return end(key, event);
  }
  if (!numbered && !fenced) std::get<3>(key) = ++commands_;
  begin(key, {.kind = GpuJob::Kind::kVirtio,
              .machine = machine,
              .device = "virtio-gpu " + std::to_string(fields.number("dev")),
              .queue = queue == kVirtioCursorQueue ? "cursor" : "control",
              .name = virtio_command_name(fields.number("type")),
              .id = id,
              .submitter = event.tid,
              .queued = event.time,
              .handed_over = event.time,
              .error = event.error});
}

void GpuJobTracker::follow_fence(const Event& event, Step step, MachineId machine, const Fields& fields) {
  const FenceKey fence{machine, fields.number("context"), fields.number("seqno")};
  const Key key{machine, GpuJob::Kind::kFenceWait, static_cast<uint32_t>(event.tid), 0};
  if (step == Step::kWaitEnds) return end(key, event);
  if (step == Step::kFenceMade) {
    if (fence_makers_.insert_or_assign(fence, event.tid).second) fences_.push_back(fence);
    for (; fences_.size() > kMostKnownFences; fences_.pop_front()) fence_makers_.erase(fences_.front());
    return;
  }
  const auto maker = fence_makers_.find(fence);
  begin(key, {.kind = GpuJob::Kind::kFenceWait,
              .machine = machine,
              .device = "fences",
              .queue = fields.text("driver") + " " + fields.text("timeline"),
              .name = "fence_wait",
              .id = fields.number("seqno"),
              .submitter = maker != fence_makers_.end() ? maker->second : kNoTid,
              .waiter = event.tid,
              .handed_over = event.time,
              .error = event.error});
}

// With an end and the next begin both lost, two would pass for one long one.
void GpuJobTracker::give_up(std::string_view cause, std::optional<MachineId> machine) {
  std::erase_if(open_, [&](const auto& entry) {
    const bool goes = !machine || entry.second.machine == *machine;
    if (goes) listener_.lost(entry.second, cause);
    return goes;
  });
}

void GpuJobTracker::finish() { give_up("it had not ended", std::nullopt); }

}  // namespace hvtrace
