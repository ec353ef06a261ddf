// A named session's keeper: a process of the user who started it, which holds its ring, writes its files and
// watches for its triggers. So the service touches no user's files, and a keeper that stalls or dies harms
// only its own session.
#pragma once

#include "recorder/recording_config.hpp"

namespace hvtrace::service {

// Forks a keeper, and returns the exit status once its session runs with its guests, or has failed to. In the
// keeper it returns when the session is removed. No thread or event loop may exist yet.
int start_keeper(const std::string& name, const RecordingConfig& config);

}  // namespace hvtrace::service
