#include "analysis/report.hpp"
#include "base/overloaded.hpp"
#include "export/json_text.hpp"

namespace hvtrace::analysis {
namespace {

void append_cell(std::string& out, const Cell& cell) {
  std::visit(Overloaded{
                 [&](std::monostate) { out += "null"; },
                 [&](const std::string& text) { append_quoted(out, text); },
                 [&](Nanos duration) { append_number(out, duration.count()); },
                 [&](auto number) { append_number(out, number); },
             },
             cell);
}

}  // namespace

std::string to_json(const Report& report) {
  std::string out = "{\n\"length_ns\":" + std::to_string(report.length.count()) + ",\n\"findings\":[";
  for (const std::string& finding : report.findings) {
    out.append(out.back() == '[' ? "\n  " : ",\n  ").append(json_string(finding));
  }
  for (const Table& table : report.tables) {
    out.append("],\n").append(json_string(table.key)).append(":[");
    for (const std::vector<Cell>& row : table.rows) {
      out += out.back() == '[' ? "\n  {" : ",\n  {";
      for (size_t column = 0; column < row.size(); ++column) {
        out.append(column == 0 ? "" : ",").append(json_string(table.columns[column].key)).append(":");
        append_cell(out, row[column]);
      }
      out += '}';
    }
  }
  return out + "]\n}\n";
}

}  // namespace hvtrace::analysis
