#include "cli/dsp_options.hpp"

namespace hvtrace::cli {

void add_dsp_options(Command& /*command*/, DspPlan& /*plan*/) {}
void check(const DspPlan& /*plan*/) {}
DspHelpers::DspHelpers(EventLoop& /*loop*/, const DspPlan& /*plan*/, Session& /*session*/) {}
void DspHelpers::finish() {}

}  // namespace hvtrace::cli
