// What `record` and `demo` print while they record, and at the end.
#pragma once

#include "base/device_layers.hpp"
#include "service/foreground.hpp"

namespace hvtrace::cli {

struct RecordCommand {
  RecordingConfig recording;
  service::ForegroundOptions foreground{};
  DeviceLayers layers{};
  bool live = false;
  std::string live_format = "text";
  Sink* extra_sink = nullptr;  // Also gets the stream, on the storage's thread.
  std::function<bool()> extra_reader_gone = [] { return false; };  // If so, the recording ends.
  bool prints_meanwhile = false;              // That sink does, so there is no status line.
  std::vector<std::string> implied_patterns;  // The user did not ask for these, so they need match nothing.
};

// Returns the exit status.
int record(EventLoop& loop, Interruption& interruption, RecordCommand command);

}  // namespace hvtrace::cli
