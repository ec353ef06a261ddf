#include "analysis/report.hpp"

#include "analysis/html.hpp"
#include "base/error.hpp"
#include "base/output_file.hpp"
#include "base/text.hpp"
#include "cli/summary.hpp"
#include "cli/trace_part.hpp"
#include "engine/heap.hpp"

namespace hvtrace::cli {
namespace {

// In characters. The page and the JSON have whole names.
constexpr size_t kWidestCell = 48;

struct ReportArguments {
  std::string input;
  TracePart part;
  bool json = false;
  std::string html;
};

std::string text_of(const analysis::Table& table) {
  std::vector<std::vector<std::string>> rows(1);
  std::string alignment;
  for (const analysis::Column& column : table.columns) {
    rows.front().emplace_back(column.heading);
    alignment += is_text_column(table, alignment.size()) ? 'l' : 'r';
  }
  for (const auto& cells : table.rows) {
    std::vector<std::string>& row = rows.emplace_back();
    for (const analysis::Cell& cell : cells)
      row.push_back(analysis::shortened(analysis::to_text(cell), kWidestCell));
  }
  return format_table(rows, alignment);
}

std::string text_of(const analysis::Report& report) {
  std::string text = extent_of(report) + "\n";
  for (const std::string& finding : report.findings) text.append("- ").append(finding).append("\n");
  for (const analysis::Table& table : for_people(report).tables) {
    text.append("\n== ").append(table.title).append("\n").append(text_of(table));
  }
  return text;
}

int report(const ReportArguments& arguments) {
  if (arguments.json && arguments.html == "-")
    throw UsageError("--json and `--html -` both print; give --html a file");
  keep_freed_tables();
  TraceFile trace(arguments.input);
  protect_input(arguments.input, {arguments.html});
  std::optional<OutputFile> page;
  if (!arguments.html.empty()) page.emplace(arguments.html);
  const analysis::Report report = analysis::make_report(trace_with_slices(trace, arguments.part),
                                                        trace.window(arguments.part.from, arguments.part.to));
  if (page) {
    page->write(to_html(report, arguments.input.substr(arguments.input.rfind('/') + 1)));
    page->close();
    if (arguments.html != "-") inform("wrote " + arguments.html);
  }
  if (arguments.json || !page) OutputFile("-").write(arguments.json ? to_json(report) : text_of(report));
  check_whole(trace);
  return 0;
}

}  // namespace

void add_report(Command program) {
  const auto arguments = std::make_shared<ReportArguments>();
  TracePart& part = arguments->part;
  Command command =
      program.subcommand("report", "Say where the time went: vCPUs, exits, devices and the slowest slices");
  command.example("hvtrace report demo.hvt")
      .example("hvtrace report demo.hvt --from 100ms --to 300ms --html demo.html")
      .argument("FILE", arguments->input, "A .hvt file")
      .required()
      .flag("--json", arguments->json, "Print JSON")
      .option("--html", "OUT", arguments->html, "Write one page with charts");
  add_time_options(command, part);
  add_slice_option(command, part).run([arguments] { return report(*arguments); });
}

}  // namespace hvtrace::cli
