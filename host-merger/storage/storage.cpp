#include "storage/storage.hpp"

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "file/trace_file.hpp"

namespace hvtrace {

Storage::Storage(const std::vector<std::string>& paths, const StorageConfig& config,
                 const std::vector<std::string>& slices, Sink& also)
    : paths_(paths),
      snapshot_paths_(paths.empty() ? std::vector{config.snapshot_path} : paths),
      size_(config.size) {
  if (!slices.empty()) slices_.emplace(query::parse_slices(slices), entry_);
  if (!config.where.empty()) where_.emplace(query::Expression(config.where), false, kept_);
  entry_.add(where_ ? static_cast<Sink&>(*where_) : kept_);
  const query::SliceSink* maker = slices_ ? &*slices_ : nullptr;
  if (!config.stop_on.empty()) entry_.add(stop_trigger_.emplace(config.stop_on, config.after, maker));
  if (!config.snapshot_on.empty())
    entry_.add(snapshot_trigger_.emplace(config.snapshot_on, config.after, maker));

  kept_.add(also);
  if (config.rotates()) {
    kept_.add(rotation_.emplace(paths, RotationLimit{config.rotate_bytes, config.rotate_time}));
    return;
  }
  GuardedOutputs& files = outputs_.emplace(paths);
  switch (config.mode) {
    case StorageMode::kStream:
      kept_.add(files);
      break;
    case StorageMode::kFill:
      kept_.add(fill_.emplace(files, config.size));
      break;
    case StorageMode::kRing:
      kept_.add(ring_.emplace(config.size));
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
                        [snapshot = ring_->snapshot(), paths = first_free(snapshot_paths_), cause] {
                          Outputs outputs(paths);
                          snapshot.play(outputs.sink());
                          return "wrote " + paths.front() + ", on " + *cause;
                        });
}

const std::string& Storage::failure() const { return rotation_ ? rotation_->failure() : outputs_->failure(); }

Storage::Player Storage::contents() {
  if (ring_) return [snapshot = ring_->snapshot()](Sink& sink) { snapshot.play(sink); };
  const std::vector<std::string> paths = rotation_ ? numbered(paths_, rotation_->parts()) : paths_;
  const auto trace =
      std::find_if(paths.begin(), paths.end(), [](auto& path) { return path.ends_with(".hvt"); });
  if (trace == paths.end())
    throw Error("the session has no ring and no .hvt file; read '" + paths.front() + "'");
  if (!closed_) entry_.flush();
  return [file = std::make_shared<TraceFile>(*trace)](Sink& sink) {
    // A file that is being written has records that its ledgers do not count yet.
    Excerpt counted(&Ledger::filtered, sink);
    file->replay(counted);
  };
}

bool Storage::poll(Nanos horizon) {
  if (const auto match = snapshot_trigger_ ? snapshot_trigger_->take_if_due(horizon) : std::nullopt)
    request_snapshot(*match);
  advance_snapshots();
  const auto match = stop_trigger_ ? stop_trigger_->take_if_due(horizon) : std::nullopt;
  if (match) inform("stopping, on " + *match);
  return match || (fill_ && fill_->full()) || (!closed_ && !failure().empty());
}

void Storage::close() {
  // A trigger whose time was cut short still gets its snapshot.
  if (const auto match = snapshot_trigger_ ? snapshot_trigger_->take_last() : std::nullopt)
    request_snapshot(*match);
  reap_snapshot();
  advance_snapshots();
  reap_snapshot();
  const bool again = std::exchange(closed_, true) && !paths_.empty();
  const std::vector<std::string> paths = again ? first_free(paths_) : paths_;
  if (again) {
    GuardedOutputs further(paths);
    ring_->snapshot().play(further);
    if (!further.failure().empty()) throw Error(further.failure());
  } else if (ring_ && !paths.empty()) {
    ring_->snapshot().play(*outputs_);
  }
  if (fill_ && fill_->full()) inform("stopped because the output reached --size " + format_size(size_));
  for (size_t i = 0; i < paths.size(); ++i) {
    if (rotation_) inform("wrote " + numbered(paths, 1)[i] + " to " + numbered(paths, rotation_->parts())[i]);
    if (!rotation_ && (again || outputs_->is_whole(i))) inform("wrote " + paths[i]);
  }
  if (!again && !failure().empty()) throw Error(failure());
}

}  // namespace hvtrace
