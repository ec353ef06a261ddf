// What the tests of other tools' formats share.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "files/scratch.hpp"
#include "support/requests.hpp"

namespace hvtrace::test {

using Json = nlohmann::json;
using testing::ElementsAre;
using testing::Not;

inline std::vector<Nanos> times_of(const std::vector<Record>& records) {
  std::vector<Nanos> times;
  times.reserve(records.size());
  for (const Record& record : records) times.push_back(record.time);
  return times;
}

inline Words texts_of(const std::vector<Record>& records, const std::string& field) {
  Words texts;
  for (const Record& record : records) texts.push_back(record.texts.at(field));
  return texts;
}

class Formats : public Scratch {
 protected:
  static std::string beside_tests(const std::string& name) { return HVTRACE_FORMAT_TESTS "/" + name; }

  // Into t.hvt. What the command said is in `said`.
  Trace import(const std::string& arguments) {
    const Finished finished = shell("hvtrace merge -o t.hvt -i " + arguments);
    EXPECT_EQ(finished.status, 0) << arguments << "\n" << finished.errors;
    said = finished.errors;
    Trace trace(folder / "t.hvt");
    EXPECT_EQ(trace.inconsistencies(), "");
    return trace;
  }
  Trace import_text(const std::string& text, const std::string& options = {}) {
    put("input", text);
    return import("input " + options);
  }
  std::string refusal_of(const std::string& text, const std::string& options = {}) {
    put("input", text);
    return refusal("hvtrace merge -o t.hvt -i input " + options);
  }
  std::string contents(const std::string& name) const { return read_file(folder / name).value_or(""); }
  std::string ask(const std::string& file, const std::string& query = {}) const {
    return ask_perfetto(folder / file, query);
  }
  static uint64_t malformed_in(const Trace& trace) {
    uint64_t count = 0;
    for (const SourceInfo& source : trace.catalog.sources())
      count += trace.catalog.status(source.id).ledger.malformed;
    return count;
  }

  std::string said;
};

}  // namespace hvtrace::test

#define NEEDS_PERFETTO()                \
  NEEDS_SHARED("tools/perfetto-query"); \
  NEEDS_PROGRAM("node")
