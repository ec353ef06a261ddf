#include "query/gpu_job_sink.hpp"

#include "record/markers.hpp"

namespace hvtrace::query {
namespace {

// Names come from guests. Further devices share one source, and further queues of a device one lane.
constexpr size_t kMostGpus = 1024;
constexpr size_t kMostGpuQueues = 256;

Schema schema_of(const GpuJob& job) {
  Schema schema{std::string(kGpuJobCategory), job.name, EventKind::kSpan, {{"dur", FieldType::kDuration}}};
  const auto add_thread = [&](const std::string& role) {
    schema.fields.insert(schema.fields.end(), {{role, FieldType::kString}, {role + "_pid"}, {role + "_tid"}});
  };
  schema.fields.push_back({"id", FieldType::kUint});
  add_thread("submitter");
  if (job.kind == GpuJob::Kind::kFenceWait) {
    add_thread("waiter");
  } else {
    schema.fields.insert(schema.fields.end(),
                         {{"queued", FieldType::kTime}, {"submitted", FieldType::kTime}});
  }
  return schema;
}

// The name of its process where that is known, its pid and its tid.
void append_thread(const Catalog& catalog, MachineId machine, Tid tid, std::vector<Value>& values) {
  const ThreadName* thread = tid != kNoTid ? catalog.thread(machine, tid) : nullptr;
  const Pid pid = thread != nullptr ? thread->pid : kNoPid;
  const ThreadName* process = pid != kNoPid ? catalog.thread(machine, Tid{raw(pid)}) : nullptr;
  const ThreadName* named = process != nullptr && !process->name.empty() ? process : thread;
  values.insert(values.end(), {named != nullptr ? std::string_view(named->name) : "", raw(pid), raw(tid)});
}

}  // namespace

GpuJobSink::GpuJobSink(Sink& next)
    : stream_(next),
      tracker_(catalog_, {[this](const GpuJob& job) { add_span(job); },
                          [this](const GpuJob& job, std::string_view cause) { add_loss(job, cause); }}) {}

void GpuJobSink::write(const SharedBatch& batch) {
  catalog_ = batch->catalog;
  for (const Definition& definition : batch->definitions) {
    const auto* info = std::get_if<SourceInfo>(&definition);
    if (info != nullptr && info->role == SourceRole::kDevice && info->pid == kNoPid &&
        info->name.starts_with(kGpuJobSource))
      has_spans_.insert(info->machine);
  }
  stream_.pass(batch);
  if (!tracker_.has_events()) return;
  std::vector<Event> side(batch->side.begin(), batch->side.end());
  sort_by_time(side);
  tracker_.update(side);
  tracker_.update(batch->events);
  send_added(Ending::kRunning);
}

void GpuJobSink::finish() {
  tracker_.finish();
  send_added(Ending::kStopped);
  stream_.out().finish();
}

void GpuJobSink::send_added(Ending ending) {
  stream_.out().write_side(added_.events());
  added_.clear();
  for (auto& [key, device] : devices_) {
    if (!std::exchange(device.changed, false) && device.status.ending == ending) continue;
    device.status.ending = ending;
    if (device.errors.count() > 0)
      device.status.median_error = Nanos{static_cast<int64_t>(device.errors.percentile(50))};
    stream_.out().define(device.status);
  }
  stream_.out().send();
}

GpuJobSink::Device& GpuJobSink::device_of(const GpuJob& job) {
  std::pair key{job.machine, job.device};
  if (devices_.size() >= kMostGpus && !devices_.contains(key)) key.second = "further devices";
  if (const auto found = devices_.find(key); found != devices_.end()) return found->second;
  const SourceId id =
      stream_.add_source({{}, job.machine, std::string(kGpuJobSource) + key.second, SourceRole::kDevice});
  return devices_.emplace(key, Device{{.source = id, .clock_method = "its kernel's"}}).first->second;
}

LaneId GpuJobSink::lane_of(Device& device, const std::string& queue) {
  const bool fits = device.queues.size() < kMostGpuQueues || device.queues.contains(queue);
  const auto [entry, is_new] = device.queues.try_emplace(fits ? queue : "further queues");
  if (is_new) entry->second = stream_.add_lane(device.status.source, {LaneKind::kQueue, entry->first});
  return entry->second;
}

SchemaId GpuJobSink::define(const Schema& schema) {
  const auto [entry, is_new] = own_schemas_.try_emplace(schema.name);
  if (is_new) entry->second = stream_.add_schema(schema);
  return entry->second;
}

void GpuJobSink::add_span(const GpuJob& job) {
  if (has_spans_.contains(job.machine)) return;
  Device& device = device_of(job);
  const auto known = own_schemas_.find(job.name);
  const SchemaId schema = known != own_schemas_.end() ? known->second : define(schema_of(job));
  std::vector<Value> values{job.end - job.start, job.id};
  append_thread(catalog_, job.machine, job.submitter, values);
  if (job.kind == GpuJob::Kind::kFenceWait) {
    append_thread(catalog_, job.machine, job.waiter, values);
  } else {
    values.insert(values.end(), {job.queued, job.handed_over});
  }
  added_.push(
      {job.start, job.error, nullptr, lane_of(device, job.queue), schema, kNoTid, 0, Route::kDeferred},
      values);
  SourceStatus& status = device.status;
  ++status.ledger.produced;
  ++status.ledger.written;
  ++status.ledger.deferred;
  status.max_error = std::max(status.max_error, job.error);
  device.errors.add(static_cast<double>(job.error.count()), budget_);
  device.changed = true;
}

void GpuJobSink::add_loss(const GpuJob& job, std::string_view cause) {
  if (has_spans_.contains(job.machine)) return;
  Device& device = device_of(job);
  added_.push({std::max(job.queued, job.handed_over), job.error, nullptr, lane_of(device, job.queue),
               define(marker_schemas()[raw(Marker::kLost)]), kNoTid, 0, Route::kDeferred},
              std::array<Value, 2>{1, cause});
  ++device.status.ledger.produced;
  ++device.status.ledger.lost;
  device.changed = true;
}

}  // namespace hvtrace::query
