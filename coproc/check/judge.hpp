// Whether a trace of one of the check's programs is right.
#pragma once

#include <chrono>
#include <map>
#include <string>
#include <vector>

namespace hvtrace::check {

struct Api {
  std::string name;                           // That of its option, its category and its program.
  std::map<std::string, int> spans_in_round;  // By name.
  std::string wait;                           // The call that ends a round.
};

struct Verdict {
  std::vector<std::string> faults;  // Empty if it is right.
  size_t spans = 0;
  std::chrono::nanoseconds median_bound{};
};

// Each span must be there, lie between its call and the wait that followed, and come after the one before it.
// Throws std::runtime_error if the file cannot be read.
Verdict judge(const std::string& path, const Api& api, int rounds);

}  // namespace hvtrace::check
