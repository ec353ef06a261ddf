// A folder in which a test makes inputs and runs the commands on them.
#pragma once

#include <gmock/gmock.h>

#include <fstream>

#include "support/needs.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {

using testing::HasSubstr;

class Scratch : public testing::Test {
 protected:
  void put(const std::string& name, const std::string& bytes) {
    std::ofstream(folder / name, std::ios::binary) << bytes;
  }

  // In the folder, with hvtrace on PATH and the samples under $S.
  Finished shell(const std::string& script) {
    return run({"sh", "-c", "cd \"$0\" && PATH=\"$1:$PATH\" && " + script, folder.path(), built("bin")},
               {"S=" + shared("samples"), "QUERY=" + shared("tools/perfetto-query")});
  }
  std::string output(const std::string& script) {
    const Finished finished = shell(script);
    EXPECT_EQ(finished.status, 0) << script << "\n" << finished.errors;
    return finished.output;
  }
  std::string refusal(const std::string& script) {
    const Finished finished = shell(script);
    EXPECT_THAT(finished.status, testing::AnyOf(1, 2)) << script;
    return finished.errors;
  }
  // Into t.hvt.
  Trace merge(const std::string& arguments) {
    output("hvtrace merge -o t.hvt " + arguments);
    Trace trace(folder / "t.hvt");
    EXPECT_EQ(trace.inconsistencies(), "");
    return trace;
  }

  TempFolder folder;
};

}  // namespace hvtrace::test
