// Finds the triggers that cannot fire, from the options alone.
#pragma once

#include "recorder/recording_config.hpp"

namespace hvtrace {

// A warning for each. It misses those that only a program's or a guest's events could show up. Throws
// UsageError.
std::vector<std::string> trigger_warnings(const RecordingConfig& config);

}  // namespace hvtrace
