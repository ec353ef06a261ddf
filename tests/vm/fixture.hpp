#pragma once

#include <gmock/gmock.h>

#include <thread>

#include "base/machine_clock.hpp"
#include "support/needs.hpp"
#include "support/requests.hpp"
#include "vm/guests.hpp"

namespace hvtrace::test {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

// A recording in the background, while the test does things to its guests.
class VmTest : public testing::Test {
 protected:
  void SetUp() override {
    NEEDS_PROGRAM("qemu-system-x86_64");
    NEEDS_PROGRAM("busybox");
  }

  void start(const Words& options, const std::string& hvtrace = built("bin/hvtrace")) {
    ::unlink(path.c_str());
    recorder.emplace(Words{hvtrace, "record", "-o", path} + options);
    const auto begun = [&] { return !read_file(path).value_or("").empty(); };
    eventually([&] { return begun() || recorder->process().wait(0s); }, 120s);
    ASSERT_TRUE(begun()) << recorder->output();
  }
  // Waits for the recording to end by itself.
  Trace finish() {
    EXPECT_EQ(recorder->process().wait(120s), 0) << recorder->output();
    Trace trace(path);
    EXPECT_EQ(trace.inconsistencies(), "");
    return trace;
  }
  Trace stop() {
    recorder->process().signal(SIGINT);
    return finish();
  }
  // Until the file has that many such records.
  bool wait_for(const std::string& pattern, size_t count = 1) const {
    return eventually(
        [&] {
          const Nanos began = absolute_now();
          if (Trace(path).find(pattern).size() >= count) return true;
          // Reading the file must not take the processor from the guests.
          std::this_thread::sleep_for(std::min<Nanos>(5 * (absolute_now() - began), 5s));
          return false;
        },
        120s);
  }
  static Words markers_of(const Trace& trace, const std::string& machine) {
    Words names;
    for (const Record& marker : trace.find(machine + "/hvtrace:*")) {
      if (marker.source == "agent" && marker.name != "hvtrace:stalled")
        names.push_back(marker.name.substr(8));
    }
    return names;
  }

  TempFolder folder;
  std::string path = folder / "t.hvt";
  std::optional<Background> recorder;
};

}  // namespace hvtrace::test
