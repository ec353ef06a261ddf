// A program under `hvtrace record`, and what must hold of any layer's spans.
#pragma once

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "devices/recorder.hpp"
#include "support/needs.hpp"

namespace hvtrace::test {

class TracedProgram {
 public:
  // `api` is the layer's option and its category.
  TracedProgram(std::string api, const Words& command, const Words& environment,
                const Words& options = {"--no-kernel"})
      : finished(run_hvtrace(Words{"record", "--" + api, "-o", path} + options + Words{"--"} + command,
                             environment)),
        trace(path),
        api_(std::move(api)) {
    EXPECT_EQ(finished.status, 0) << finished.errors;
    EXPECT_EQ(trace.inconsistencies(), "");
  }

  std::vector<Record> spans(const std::string& name = "*") const {
    return trace.find(api_ + ":" + name, EventKind::kSpan);
  }
  std::map<std::string, size_t> span_counts() const {
    std::map<std::string, size_t> counts;
    for (const Record& span : spans()) ++counts[span.name.substr(api_.size() + 1)];
    return counts;
  }
  // Of all devices together.
  Ledger ledger() const {
    Ledger sum;
    for (const SourceInfo& source : trace.catalog.sources()) {
      if (source.role != SourceRole::kDevice) continue;
      const Ledger& own = trace.catalog.status(source.id).ledger;
      sum.produced += own.produced;
      sum.lost += own.lost;
      sum.late += own.late;
    }
    return sum;
  }

  // No device held up the others, came late, or had a clock that broke.
  void check_calm() const {
    for (const Record& marker : trace.find("hvtrace:*")) {
      if (trace.catalog.source_of(marker.lane).role == SourceRole::kDevice) {
        EXPECT_EQ(marker.name, "hvtrace:lost");
      }
    }
  }

  // Each span with a flow starts after its call. If `wait` is given, it also ends before the next such call
  // has.
  void check_order(const std::string& wait = "") const {
    std::map<uint64_t, Record> calls;
    for (const Record& call : trace.find(api_ + ":*", EventKind::kBegin)) calls.emplace(call.flow, call);
    const std::vector<Record> waits = trace.find(api_ + ":" + wait, EventKind::kEnd);
    for (const Record& span : spans()) {
      if (span.flow == 0) continue;
      const Record& call = calls.at(span.flow);
      ASSERT_GE(span.time + span.error, call.time - call.error) << span.name;
      const auto over = std::ranges::upper_bound(waits, call.time, {}, &Record::time);
      if (wait.empty()) continue;
      ASSERT_NE(over, waits.end());
      ASSERT_LE(span.end() - span.error, over->time + over->error) << span.name;
    }
  }

  nlohmann::json why(const Words& options = {}) const {
    const Finished answered = run_hvtrace(Words{"why", path, "--json"} + options);
    EXPECT_EQ(answered.status, 0) << answered.errors;
    return nlohmann::json::parse(answered.output);
  }

  TempFolder folder;
  std::string path = folder / "t.hvt";
  Finished finished;
  Trace trace;

 private:
  std::string api_;
};

// Before a command that a signal ends.
inline const Words kAnyStatus{"sh", "-c", R"("$@"; true)", "sh"};

}  // namespace hvtrace::test
