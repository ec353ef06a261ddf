// The life of one recording: its storage, its session and its helper programs. `record` and a keeper both use
// it.
#pragma once

#include "recorder/dsp_helpers.hpp"
#include "recorder/recording_config.hpp"
#include "recorder/storage_thread.hpp"

namespace hvtrace {

//   start() ─► running ─► stop() ─► close() ─► closed ─┐
//                ▲ │ change()                          │ restart(), for a ring
//                └─┴───────────────────────────────────┘
class Recording {
 public:
  // Opens the outputs, and changes none of them yet. `also` is as for StorageThread. Throws UsageError or
  // Error.
  Recording(EventLoop& loop, RecordingConfig config, Sink* also = nullptr);

  // Waits until every named source has confirmed, or is too slow to wait for. If that throws Error, it may be
  // tried with another link.
  Task<> start(std::unique_ptr<SessionLink> link);
  // From now on it records this. Throws Error, and then nothing has changed.
  Task<> change(SessionConfig session);
  Task<> restart();
  // Waits until the storage has the rest.
  Task<> stop();
  // Writes a ring to its outputs, and says what was written. Throws Error if an output has failed.
  Task<> close() { return storage_.close(); }

  bool running() const { return running_; }
  // Whether it runs, and its duration, its storage or its recorder has put an end to it.
  bool should_stop() const;
  // Whether the recorder ended it unasked, or its stream broke off.
  bool ended_by_recorder() const { return ended_by_recorder_; }
  bool cut_short() const { return link_->cut_short(); }
  // What became of the guests that were slow to start. After stop() it is final.
  StartReport start_report() const { return link_->start_report(); }
  // Waits until the storage has been given all that happened before `time`, on the session's clock. A stalled
  // source delays this by --max-delay at most.
  Task<> await_horizon(Nanos time);

  const RecordingConfig& config() const { return config_; }
  const std::string& source_socket() const { return link_->source_socket(); }
  StorageThread& storage() { return storage_; }

 private:
  Task<> begin_run();

  EventLoop& loop_;
  RecordingConfig config_;
  StorageThread storage_;
  std::unique_ptr<SessionLink> link_;
  std::optional<DspHelpers> dsp_helpers_;
  bool running_ = false;
  bool time_is_up_ = false;
  bool ended_by_recorder_ = false;
  EventLoop::Handle duration_timer_;
  EventLoop::Handle snapshot_signal_;
};

}  // namespace hvtrace
