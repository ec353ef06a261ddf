#include "modes/storage.hpp"

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace hvtrace {

Storage::Storage(const std::vector<std::string>& paths, const StoragePlan& plan, Sink& also)
    : paths_(paths), size_(plan.size) {
  if (!plan.where.empty()) where_.emplace(query::Expression(plan.where), false, kept_);
  entry_.add(where_ ? static_cast<Sink&>(*where_) : kept_);
  if (!plan.stop_on.empty()) entry_.add(stop_trigger_.emplace(plan.stop_on, plan.after));
  if (!plan.snapshot_on.empty()) entry_.add(snapshot_trigger_.emplace(plan.snapshot_on, plan.after));

  kept_.add(also);
  if (plan.rotates()) {
    kept_.add(rotation_.emplace(paths, RotationLimit{plan.rotate_bytes, plan.rotate_time}));
    return;
  }
  Sink& files = outputs_.emplace(paths).sink();
  switch (plan.mode) {
    case StorageMode::kStream:
      kept_.add(files);
      break;
    case StorageMode::kFill:
      kept_.add(fill_.emplace(paths.front(), plan.size, files));
      break;
    case StorageMode::kRing:
      kept_.add(ring_.emplace(plan.size));
      break;
  }
}

// A snapshot that cannot be written does not end the recording.
void Storage::reap_snapshot() {
  try {
    if (writing_.valid()) inform(writing_.get());
  } catch (const Error& error) {
    warn(std::string("no snapshot: ") + error.what());
  }
}

// One at a time. Requests that come meanwhile become one more.
void Storage::advance_snapshots() {
  if (writing_.valid() && writing_.wait_for(0s) != std::future_status::ready) return;
  reap_snapshot();
  const std::optional<std::string> cause = std::exchange(wanted_snapshot_, std::nullopt);
  if (!cause || !ring_) return;
  writing_ = std::async(std::launch::async,
                        [snapshot = ring_->snapshot(), paths = numbered(paths_, ++snapshots_), cause] {
                          Outputs outputs(paths);
                          snapshot.play(outputs.sink());
                          return "wrote " + paths.front() + ", on " + *cause;
                        });
}

bool Storage::poll(Nanos horizon) {
  if (const auto match = snapshot_trigger_ ? snapshot_trigger_->take_if_due(horizon) : std::nullopt)
    request_snapshot(*match);
  advance_snapshots();
  const auto match = stop_trigger_ ? stop_trigger_->take_if_due(horizon) : std::nullopt;
  if (match) inform("stopping, on " + *match);
  return match || (fill_ && fill_->full());
}

void Storage::close() {
  // A trigger whose time was cut short still gets its snapshot.
  if (const auto match = snapshot_trigger_ ? snapshot_trigger_->take_if_due(Nanos::max()) : std::nullopt)
    request_snapshot(*match);
  reap_snapshot();
  advance_snapshots();
  reap_snapshot();
  if (ring_) ring_->snapshot().play(outputs_->sink());
  if (fill_ && fill_->full()) inform("stopped because the output reached --size " + format_size(size_));
  for (size_t i = 0; i < paths_.size(); ++i) {
    inform("wrote " + (rotation_ ? numbered(paths_, 1)[i] + " to " + numbered(paths_, rotation_->parts())[i]
                                 : paths_[i]));
  }
}

}  // namespace hvtrace
