#include "cli/progress.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/command_line.hpp"
#include "base/machine_clock.hpp"
#include "base/text.hpp"

namespace hvtrace::cli {

Progress::Progress(bool prints)
    : on_terminal_(::isatty(STDERR_FILENO) != 0),
      next_(prints && ::isatty(STDOUT_FILENO) != 0 ? kNever : absolute_now() + (on_terminal_ ? 500ms : 3s)) {}

void Progress::update(const std::string& job, uint64_t records, double done) {
  const Nanos now = absolute_now();
  if (now < next_) return;
  next_ = now + (on_terminal_ ? 200ms : 5s);
  const std::string share =
      done < 0 ? "" : std::to_string(static_cast<int>(std::min(done, 1.0) * 100)) + "%, ";
  const std::string line = job + ": " + share + format_count(records) + " records";
  if (!on_terminal_) return inform(line);
  // The cursor goes back to the start, so that a warning replaces the line.
  std::fprintf(stderr, "\033[K%s\r", printable(line).c_str());
  shown_ = true;
}

void Progress::clear() {
  if (std::exchange(shown_, false)) std::fputs("\033[K", stderr);
}

}  // namespace hvtrace::cli
