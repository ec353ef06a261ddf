// All that a user says about a recording, apart from how it is shown.
#pragma once

#include "recorder/dsp_helpers.hpp"
#include "recorder/session_config.hpp"
#include "storage/storage_config.hpp"

namespace hvtrace {

struct RecordingConfig {
  std::vector<std::string> outputs;
  SessionConfig session{};
  StorageConfig storage{};
  DspConfig dsp{};
  Nanos duration = kNever;
  // Something is run once the recording has started, so the duration must not include the wait for a guest.
  bool runs_command = false;
};

}  // namespace hvtrace
