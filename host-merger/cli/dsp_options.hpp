// The options of `record` that are served by helper programs.
#pragma once

#include <list>

#include "base/child.hpp"
#include "base/command_line.hpp"
#include "base/event_loop.hpp"

namespace hvtrace::cli {

// The arguments as the user gave them: hvtrace-dsp is their one parser.
struct DspConfig {
  std::vector<std::string> rings;
  std::vector<std::string> logs;
};

void add_dsp_options(Command& command, DspConfig& plan);
// Before any output is touched. Throws Error.
void check(const DspConfig& plan);

// An hvtrace-dsp for each ring and log. What they print is passed on as ours.
class DspHelpers {
 public:
  // Returns once each helper's source is in the session, or waits for its firmware.
  DspHelpers(EventLoop& loop, const DspConfig& plan, const std::string& source_socket);
  // After the session has stopped.
  void finish();

 private:
  struct Helper {
    // False at the end of its output.
    bool relay();

    std::string subject;
    Fd output;
    std::optional<Child> process;
    EventLoop::Handle watch;
    std::string partial_line;
    bool ready = false;
  };

  std::list<Helper> helpers_;
};

}  // namespace hvtrace::cli
