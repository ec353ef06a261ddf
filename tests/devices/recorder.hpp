// A real recording that runs beside a test, which itself plays the device.
#pragma once

#include <gtest/gtest.h>
#include <sys/stat.h>

#include "base/machine_clock.hpp"
#include "support/programs.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {

class Recorder {
 public:
  // Returns once every source in `options` is enabled. Sources of this process then join this recording.
  explicit Recorder(const Words& options = {})
      : process_(Words{built("bin/hvtrace"), "record", "--no-kernel", "-o", folder_ / "trace.hvt"} + options +
                 Words{"--", "sh", "-c", R"(echo "$HVTRACE_SOCKET" >"$0"; read -r _ <"$1")",
                       folder_ / "socket", gate()}) {
    EXPECT_TRUE(eventually([&] { return !socket().empty(); })) << output();
    ::setenv("HVTRACE_SOCKET", socket().c_str(), 1);
  }

  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  std::string socket() const { return read_line(folder_ / "socket"); }
  std::string output() const { return process_.output(); }
  // With --live among the options.
  bool shows(const std::string& text) const {
    return eventually([&] { return output().find(text) != std::string::npos; });
  }

  Trace stop() {
    write_file(folder_ / "gate", "\n");
    EXPECT_EQ(process_.process().wait(60s), 0) << output();
    Trace trace(folder_ / "trace.hvt");
    EXPECT_EQ(trace.inconsistencies(), "");
    return trace;
  }

 private:
  std::string gate() const {
    ::mkfifo((folder_ / "gate").c_str(), 0600);
    return folder_ / "gate";
  }

  TempFolder folder_;
  Background process_;
};

// Another program's sources may have joined the recording.
inline std::vector<Record> records_of(const Trace& trace, const std::string& source,
                                      const std::string& pattern) {
  std::vector<Record> records = trace.find(pattern);
  std::erase_if(records, [&](const Record& record) { return !record.source.starts_with(source); });
  return records;
}

// The true time of something, as its maker knows it.
struct Between {
  Nanos before;
  Nanos after;
};

inline testing::AssertionResult is_within_bound(const Record& record, Between truth) {
  if (record.time + record.error >= truth.before && record.time - record.error <= truth.after) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << record.name << " is " << (record.time - truth.before).count()
                                     << " ns off, with a bound of " << record.error.count();
}

}  // namespace hvtrace::test
