// The options of `record` that are served by helper programs.
#pragma once

#include "base/command_line.hpp"
#include "session/session.hpp"

namespace hvtrace::cli {

struct DspPlan {};

void add_dsp_options(Command& command, DspPlan& plan);
// Before any output is touched. Throws Error.
void check(const DspPlan& plan);

class DspHelpers {
 public:
  // Returns once each helper's source is in the session.
  DspHelpers(EventLoop& loop, const DspPlan& plan, Session& session);
  // After the session has stopped.
  void finish();
};

}  // namespace hvtrace::cli
