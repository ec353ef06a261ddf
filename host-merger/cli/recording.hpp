// A recording as a user runs it: from the outputs and the command to the summary.
#pragma once

#include <optional>

#include "cli/dsp_options.hpp"
#include "record/sink.hpp"
#include "service/control.hpp"
#include "storage/storage_config.hpp"

namespace hvtrace::cli {

struct RecordingConfig {
  std::vector<std::string> outputs;
  service::SessionConfig wish;
  bool standalone = false;
  bool exact_sync = true;
  std::vector<std::string> command;
  std::vector<std::string> environment;
  Nanos duration = kNever;
  bool opencl = false;
  bool live = false;
  std::string live_format = "text";
  Sink* extra_sink = nullptr;  // Also gets the merged stream.
  StorageConfig storage;
  DspConfig dsp;
};

// Turns Ctrl-C and its kin into a flag, so that everything is cleaned up on the way out.
class Interruption {
 public:
  explicit Interruption(EventLoop& loop);

  // The last signal, or 0.
  int signal() const { return signal_; }
  // Throws Error if there has been one.
  void check();

 private:
  EventLoop& loop_;
  int signal_ = 0;
  EventLoop::Handle handle_;
};

// Returns the exit status.
int record(EventLoop& loop, Interruption& interruption, const RecordingConfig& plan);

}  // namespace hvtrace::cli
