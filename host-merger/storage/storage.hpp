// Where a recording's stream is kept: written as it comes, up to a size, or in a ring; and its triggers.
#pragma once

#include <optional>

#include "query/gpu_job_sink.hpp"
#include "query/slice_sink.hpp"
#include "storage/flight_recorder.hpp"
#include "storage/rotation.hpp"
#include "storage/snapshots.hpp"

namespace hvtrace {

// Those that its triggers name.
query::WaitKinds waits_named_by(const StorageConfig& config);

class Storage {
 public:
  // Plays a whole trace, and finishes the sink. Any thread may call it. Throws Error.
  using Player = std::function<void(Sink&)>;

  // `also` gets what passes the config's filter, as the outputs do. Throws UsageError or Error; no file
  // changes until there is something to put in it.
  Storage(const std::vector<std::string>& paths, const StorageConfig& config,
          const std::vector<std::string>& slices, Sink& also);

  // It makes the GPU jobs and the slices first, so that the filter and the triggers see them.
  Sink& sink() { return gpu_jobs_ ? *gpu_jobs_ : after_gpu_jobs(); }
  // As in SliceSink.
  void set_recorded(query::SliceSink::Recorded recorded) {
    if (slices_) slices_->set_recorded(std::move(recorded));
  }
  // Acts on triggers that are due. Returns whether the recording should end.
  bool poll(Nanos horizon);
  // In ring mode: writes the ring to the next numbered files, on a thread of its own.
  void request_snapshot(const std::string& cause) { snapshots_.request({cause}); }
  // What it has now. Throws Error if that is neither in a ring nor in a .hvt file.
  Player contents();
  // Empties the ring.
  void clear() { ring_->clear(); }
  // After the sink has been finished. Writes the ring, if it has outputs, and says what was written. Throws
  // Error if an output has failed. A ring can then go on, and be closed again, into numbered files.
  void close();

 private:
  Sink& after_gpu_jobs() { return slices_ ? static_cast<Sink&>(*slices_) : entry_; }
  const std::string& failure() const;
  void add_triggers(const StorageConfig& config);
  void write_ring_again();

  std::vector<std::string> paths_;
  Snapshots snapshots_;
  uint64_t size_;
  std::optional<GuardedOutputs> outputs_;
  // A stream whose service was killed ends with records that its last ledgers do not count. This counts them.
  std::optional<Excerpt> counted_;
  std::optional<Rotation> rotation_;
  std::optional<FillLimit> fill_;
  std::optional<FlightRecorder> ring_;
  Fanout kept_;
  std::optional<query::WhereSink> where_;
  std::optional<Trigger> stop_trigger_;
  std::optional<Trigger> snapshot_trigger_;
  Fanout triggers_;
  std::optional<query::WaitSink> waits_;
  Fanout entry_;
  std::optional<query::SliceSink> slices_;
  std::optional<query::GpuJobSink> gpu_jobs_;
  bool closed_ = false;
};

}  // namespace hvtrace
