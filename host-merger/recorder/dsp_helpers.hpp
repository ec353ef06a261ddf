// The helper programs that read DSPs for a recording.
#pragma once

#include <list>

#include "base/child.hpp"
#include "base/event_loop.hpp"

namespace hvtrace {

// The arguments as the user gave them: hvtrace-dsp is their one parser.
struct DspConfig {
  std::vector<std::string> rings;
  std::vector<std::string> logs;
};

// Before any output is touched. Throws Error.
void check(const DspConfig& config);
// Throws UsageError if that is one of the rings or logs.
void protect_inputs(const DspConfig& config, const std::string& output);

// An hvtrace-dsp for each ring and log. What they print is passed on as ours.
class DspHelpers {
 public:
  // Throws Error.
  DspHelpers(EventLoop& loop, const DspConfig& config, const std::string& source_socket);

  // Waits until each helper's source is in the session, or waits for its firmware. Throws Error.
  Task<> await_ready();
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

  EventLoop& loop_;
  std::list<Helper> helpers_;
};

}  // namespace hvtrace
