#include "storage/storage.hpp"

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "file/trace_file.hpp"

namespace hvtrace {

query::WaitKinds waits_named_by(const StorageConfig& config) {
  query::WaitKinds kinds;
  for (const std::string& condition : {config.stop_on, config.snapshot_on}) {
    if (!condition.empty()) kinds.add(query::Expression(condition));
  }
  return kinds;
}

Storage::Storage(const std::vector<std::string>& paths, const StorageConfig& config,
                 const std::vector<std::string>& slices, Sink& also)
    : paths_(paths),
      snapshots_(paths.empty() ? std::vector{config.snapshot_path} : paths, config),
      size_(config.size) {
  if (!slices.empty()) slices_.emplace(query::parse_slices(slices), entry_);
  if (config.gpu_jobs) gpu_jobs_.emplace(after_gpu_jobs());
  if (!config.where.empty()) where_.emplace(query::Expression(config.where), false, kept_);
  entry_.add(where_ ? static_cast<Sink&>(*where_) : kept_);
  add_triggers(config);

  kept_.add(also);
  if (config.rotates()) {
    kept_.add(rotation_.emplace(paths, RotationLimit{config.rotate_bytes, config.rotate_time}, config.kept));
    return;
  }
  GuardedOutputs& files = outputs_.emplace(paths);
  switch (config.mode) {
    case StorageMode::kStream:
      kept_.add(counted_.emplace(&Ledger::filtered, files));
      break;
    case StorageMode::kFill:
      kept_.add(fill_.emplace(files, config.size));
      break;
    case StorageMode::kRing:
      kept_.add(ring_.emplace(config.size));
      break;
  }
}

// The spans of waits are for the triggers alone, so the outputs are the same with and without them.
void Storage::add_triggers(const StorageConfig& config) {
  if (const query::WaitKinds kinds = waits_named_by(config); kinds.any()) waits_.emplace(kinds, triggers_);
  entry_.add(waits_ ? static_cast<Sink&>(*waits_) : triggers_);
  const query::SliceSink* slices = slices_ ? &*slices_ : nullptr;
  query::WaitSink* waits = waits_ ? &*waits_ : nullptr;
  if (!config.stop_on.empty())
    triggers_.add(stop_trigger_.emplace(config.stop_on, config.after, slices, waits));
  if (!config.snapshot_on.empty())
    triggers_.add(snapshot_trigger_.emplace(config.snapshot_on, config.after, slices, waits));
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
  GuardedOutputs& files = rotation_ ? rotation_->present_part() : *outputs_;
  const std::string content = files.content_path(static_cast<size_t>(trace - paths.begin()));
  if (content.empty())
    throw Error("'" + *trace +
                "' cannot be read back; give the session a ring, or a regular file of its own");
  // The snapshot's own output is open by now, and would be emptied while we read it.
  if (closed_ && is_being_written(content))
    throw Error("the session's file '" + *trace + "' is being written again; give the snapshot another name");
  return [file = std::make_shared<TraceFile>(content)](Sink& sink) {
    // A file that is being written has records that its ledgers do not count yet.
    Excerpt counted(&Ledger::filtered, sink);
    file->replay(counted);
  };
}

bool Storage::poll(Nanos horizon) {
  if (const auto match = snapshot_trigger_ ? snapshot_trigger_->take_if_due(horizon) : std::nullopt)
    snapshots_.request(*match);
  if (ring_) snapshots_.advance(*ring_);
  const auto match = stop_trigger_ ? stop_trigger_->take_if_due(horizon) : std::nullopt;
  if (match) inform("stopping, on " + match->text);
  return match || (fill_ && fill_->full()) || (!closed_ && !failure().empty());
}

void Storage::close() {
  // A trigger whose time was cut short still gets its snapshot.
  if (const auto match = snapshot_trigger_ ? snapshot_trigger_->take_last() : std::nullopt)
    snapshots_.request(*match);
  if (ring_) snapshots_.advance(*ring_, true);
  if (std::exchange(closed_, true) && !paths_.empty()) return write_ring_again();
  if (ring_ && !paths_.empty()) ring_->snapshot().play(*outputs_);
  if (fill_ && fill_->full()) inform("stopped because the output reached --size " + format_size(size_));
  const std::string losses = rotation_ ? rotation_->losses() : outputs_->losses();
  for (size_t i = 0; i < paths_.size(); ++i) {
    if (!rotation_ && outputs_->is_whole(i)) inform("wrote " + paths_[i]);
    if (rotation_ && losses.empty())
      inform("wrote " + numbered(paths_, 1)[i] + " to " + numbered(paths_, rotation_->parts())[i]);
  }
  if (rotation_ && rotation_->removed() > 0)
    inform("--keep has removed the oldest " + format_count(rotation_->removed()));
  if (const std::string problems = joined_problems(failure(), losses); !problems.empty())
    throw Error(problems);
}

void Storage::write_ring_again() {
  std::vector<std::string> paths = paths_;
  const auto further = open_first_free<GuardedOutputs>(paths);
  ring_->snapshot().play(*further);
  for (size_t i = 0; i < paths.size(); ++i) {
    if (further->is_whole(i)) inform("wrote " + paths[i]);
  }
  const std::string problems = joined_problems(further->failure(), further->losses());
  if (!problems.empty()) throw Error(problems);
}

}  // namespace hvtrace
