// Running the built programs as a user would.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/child.hpp"
#include "base/files.hpp"

namespace hvtrace::test {

using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second);

// A path under the build folder, such as "bin/hvtrace" or "tests/traced-app".
std::string built(const std::string& path);
// The same in the build folder of release 1.0, which HVTRACE_RELEASE_BUILD names. Empty if there is none.
std::string released(const std::string& path);
// A path under the folder of reference material beside the checkout. Empty if it is not there.
std::string shared(const std::string& path);
// A path under the checkout, and one under the folder that .ci/tools fills.
std::string in_checkout(const std::string& path);
inline std::string tool(const std::string& path) { return in_checkout("build-tools/" + path); }
bool installed(const std::string& program);
bool can_trace_kernel();

// Both give up after two minutes.
Finished run(const Words& command, const Words& environment = {});
Finished run_hvtrace(const Words& arguments, const Words& environment = {});

// A program that runs beside the test, with its output and errors in one file.
class Background {
 public:
  explicit Background(const Words& command, const Words& environment = {});

  std::string output() const { return read_file(folder_ / "output").value_or(""); }
  Child& process() { return child_; }
  // Sends Ctrl-C, and returns the exit status.
  int interrupt();

 private:
  TempFolder folder_;
  Fd output_;
  Child child_;
};

// Polls. False if `holds` has not come true after `limit`.
bool eventually(const std::function<bool()>& holds, Nanos limit = 60s);

}  // namespace hvtrace::test
