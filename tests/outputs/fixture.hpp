// A folder with a small trace in it, and hvtrace run there.
#pragma once

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <filesystem>

#include "support/needs.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {

using testing::HasSubstr;
using testing::Not;

class OutputTest : public testing::Test {
 protected:
  void SetUp() override {
    const Finished made = hvtrace(record({"-o", "in.hvt", "--", built("tests/traced-app"), "count", "100"}));
    ASSERT_EQ(made.status, 0) << made.errors;
  }

  static Words record(const Words& options) { return Words{"record", "--no-kernel"} + options; }
  Words in_folder(const Words& command) const { return Words{"env", "-C", folder.path()} + command; }
  Words command(const Words& arguments) const { return in_folder(Words{built("bin/hvtrace")} + arguments); }
  Finished hvtrace(const Words& arguments, const Words& environment = {}) const {
    return run(command(arguments), environment);
  }
  // In the script, "$0" is hvtrace.
  Finished shell(const std::string& script, const Words& environment = {}) const {
    return run(in_folder({"sh", "-ec", script, built("bin/hvtrace")}), environment);
  }
  void prepare(const std::string& script) const {
    const Finished done = shell(script);
    ASSERT_EQ(done.status, 0) << script << ": " << done.errors;
  }

  std::string content(const std::string& name) const { return read_file(folder / name).value_or(""); }
  bool exists(const std::string& name) const { return std::filesystem::exists(folder / name); }
  bool comes_to_exist(const std::string& name) const {
    return eventually([&] { return !content(name).empty(); });
  }
  size_t ticks_in(const std::string& name) const {
    const Trace trace(folder / name);
    EXPECT_TRUE(trace.complete) << name;
    EXPECT_EQ(trace.inconsistencies(), "") << name;
    return trace.find("app:tick").size();
  }

  static void expect_failure(const Finished& finished, const std::string& cause, int status = 1) {
    EXPECT_EQ(finished.status, status) << finished.errors;
    EXPECT_THAT(finished.errors, HasSubstr(cause));
    EXPECT_THAT(finished.errors, Not(HasSubstr("wrote")));
  }
  static void expect_success(const Finished& finished) { EXPECT_EQ(finished.status, 0) << finished.errors; }

  TempFolder folder;
};

}  // namespace hvtrace::test
