#include "fleet/engines.hpp"

#include <filesystem>
#include <set>

#include "base/text.hpp"

namespace hvtrace::test {
namespace {

Rows rows_of(std::string_view text) {
  Rows rows;
  for (const std::string_view line : split(text, "\n")) {
    const std::vector<std::string_view> cells = split(line, "\t");
    rows.emplace_back(cells.begin(), cells.end());
  }
  return rows;
}

}  // namespace

Rows ask_duckdb(const std::string& sql, const std::string& tables) {
  const Finished asked =
      run({tool(kDuckDb), "-bail", "-init", tables.empty() ? "/dev/null" : in_checkout("fleet/duckdb.sql"),
           "-list", "-separator", "\t", "-noheader", "-c", "SET TimeZone = 'UTC'; " + sql},
          {"HVTRACE_TABLES=" + tables});
  EXPECT_EQ(asked.status, 0) << sql << "\n" << asked.errors;
  return rows_of(asked.output);
}

std::string one_value(const std::string& sql, const std::string& tables) {
  const Rows rows = ask_duckdb(sql, tables);
  return rows.size() == 1 && rows[0].size() == 1 ? rows[0][0] : testing::PrintToString(rows);
}

SparkAnswers ask_spark(const Words& queries, const std::string& tables) {
  const TempFolder folder;
  std::string script;
  for (const std::string& query : queries) script += "SELECT 'next answer';\n" + query + "\n";
  write_file(folder / "all.sql", script);
  // Its workers keep their files under its home, so it is given one of its own.
  const std::string home = tool("spark/pyspark");
  for (const char* part : {"bin", "jars"}) std::filesystem::create_symlink(home + "/" + part, folder / part);
  write_file(folder / "RELEASE", "");
  Words command{"env", "-C", folder.path(), tool(kSpark), "--master", "local-cluster[2,1,1024]"};
  for (const std::string& setting :
       Words{"ui.enabled=false", "driver.host=127.0.0.1", "master.rest.enabled=false",
             "sql.catalogImplementation=in-memory", "sql.shuffle.partitions=2",
             "scheduler.minRegisteredResourcesRatio=1", "cores.max=2", "eventLog.enabled=true",
             "eventLog.compress=false", "eventLog.rolling.enabled=false", "eventLog.dir=" + folder.path()})
    command = command + Words{"--conf", "spark." + setting};
  const Finished asked = run_and_capture(
      {.command = command + Words{"-i", in_checkout("fleet/spark.sql"), "-f", folder / "all.sql"},
       .environment = {"HVTRACE_TABLES=" + tables, "SPARK_HOME=" + folder.path(), "SPARK_LOCAL_IP=127.0.0.1",
                       "SPARK_SCALA_VERSION=2.13", "SPARK_LOCAL_DIRS=" + folder.path()}},
      14min);
  EXPECT_EQ(asked.status, 0) << asked.errors;

  SparkAnswers all;
  for (const Words& row : rows_of(asked.output)) {
    if (row == Words{"next answer"}) {
      all.answers.emplace_back();
    } else if (!all.answers.empty()) {
      all.answers.back().push_back(row);
    }
  }
  std::set<std::string> executors;
  for (const std::string& name : list_folder(folder.path())) {
    const std::string log = name.starts_with("app-") ? read_file(folder / name).value_or("") : "";
    for (const std::string_view line : split(log, "\n")) {
      if (line.starts_with(R"({"Event":"SparkListenerTaskEnd")"))
        executors.insert(Json::parse(line)["Task Info"]["Executor ID"].get<std::string>());
    }
  }
  all.busy_executors = executors.size();
  return all;
}

}  // namespace hvtrace::test
