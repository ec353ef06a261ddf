// The options of `record`, which `why` takes too.
#pragma once

#include "cli/recording.hpp"
#include "cli/recording_options.hpp"

namespace hvtrace::cli {

struct RecordArguments {
  // All but -o and those of --live.
  void add_to(Command& command);
  // Fills in `run` from the options. Throws UsageError.
  void settle();
  // Returns the exit status.
  int record() const;

  RecordingOptions options;
  RecordCommand run;
  std::string sync = "auto";
};

}  // namespace hvtrace::cli
