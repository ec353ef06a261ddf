// A folder in which a test makes the traces of made-up hosts, and runs the commands on them.
#pragma once

#include "files/scratch.hpp"
#include "fleet/engines.hpp"
#include "why/story.hpp"

namespace hvtrace::test {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Not;

class FleetScratch : public Scratch {
 protected:
  // Typical queries, and one that meets this episode.
  void tell(const std::string& name, const std::string& episode, Nanos length,
            const StageOptions& options = {.hostname = "rack1"}) {
    Story story(folder / name, options);
    story.add_typical_queries(20);
    story.add_query(episode, length);
    story.add_typical_queries(20);
    story.finish();
  }
  Json json_of(const std::string& script) { return Json::parse(output(script)); }
  // As DuckDB names a file of the folder.
  std::string file(const std::string& name) const { return "'" + folder / name + "'"; }
};

class ParquetScratch : public FleetScratch {
 protected:
  void SetUp() override {
    NEEDS_PARQUET();
    NEEDS_TOOL(kDuckDb);
  }
};

}  // namespace hvtrace::test
