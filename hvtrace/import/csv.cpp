// CSV, as `dump --format csv` writes it and spreadsheets save it again.
#include <csv.h>

#include "base/error.hpp"
#include "base/handles.hpp"
#include "base/text.hpp"
#include "import/importers.hpp"
#include "import/json_lines.hpp"

namespace hvtrace::import {
namespace {

constexpr size_t kMostColumns = 1024;

// Whether a number with an exponent has fewer digits than the whole number that it stands for.
bool lacks_digits(std::string_view cell) {
  const size_t letter = cell.find_first_of("eE");
  if (letter == std::string_view::npos || !parse_scaled(cell, 0)) return false;
  const size_t decimals = letter - std::min(cell.find('.'), letter - 1) - 1;
  return parse_scaled(cell.substr(letter + 1), 0) > static_cast<int64_t>(decimals);
}

class CsvImporter {
 public:
  CsvImporter(ByteStream& bytes, Stage& stage) : bytes_(bytes), stage_(stage), records_(stage) {
    ::csv_init(&parser_, CSV_STRICT | CSV_STRICT_FINI);
  }

  void read() {
    bytes_.skip_byte_order_mark();
    while (const auto line = bytes_.next_line()) {
      try {
        add_line(*line);
      } catch (const BadLine& bad) {
        stage_.reject("line " + std::to_string(bytes_.line_number()), bad.why);
      }
    }
    if (columns_.empty())
      throw Error("it has no heading with the columns ts and name; add one as `hvtrace dump` writes it");
  }

 private:
  // No cell of ours has a line end, so a stray quote spoils only its own line.
  void split_cells(std::string_view line) {
    const auto add = [](void* text, size_t size, void* data) {
      auto& cells = *static_cast<std::vector<std::string>*>(data);
      if (cells.size() <= kMostColumns)
        cells.emplace_back(size > 0 ? static_cast<const char*>(text) : "", size);
    };
    cells_.clear();
    const bool parsed = ::csv_parse(&parser_, line.data(), line.size(), add, nullptr, &cells_) == line.size();
    if (::csv_fini(&parser_, add, nullptr, &cells_) == 0 && parsed) return;
    // Only the lenient way of finishing resets the parser.
    ::csv_set_opts(&parser_, 0);
    ::csv_fini(&parser_, nullptr, nullptr, nullptr);
    ::csv_set_opts(&parser_, CSV_STRICT | CSV_STRICT_FINI);
    throw BadLine{"its quotes do not pair"};
  }

  void add_line(std::string_view line) {
    if (const auto separator = csv_separator(line)) return read_heading(line, *separator);
    // What stands above the heading is a title.
    if (columns_.empty()) return;
    split_cells(line);
    while (!cells_.empty() && cells_.size() > columns_.size() && cells_.back().empty()) cells_.pop_back();
    if (std::all_of(cells_.begin(), cells_.end(), [](const std::string& cell) { return cell.empty(); }))
      return;
    if (cells_.size() != columns_.size())
      throw BadLine{"it has " + std::to_string(cells_.size()) + " cells, and the heading " +
                    std::to_string(columns_.size())};
    const auto arguments =
        static_cast<size_t>(std::find(columns_.begin(), columns_.end(), "args") - columns_.begin());
    const bool has_arguments = arguments < cells_.size() && !cells_[arguments].empty();
    if (const auto problem =
            reader_.read_line(has_arguments ? "{\"args\":" + cells_[arguments] + "}" : "{}", object_);
        !problem.empty())
      throw BadLine{"its args are not JSON (" + std::string(problem) + ")"};
    for (size_t i = 0; i < cells_.size(); ++i) {
      if (i != arguments && !cells_[i].empty() && !columns_[i].empty()) add_cell(columns_[i], cells_[i]);
    }
    records_.add(object_);
  }

  void read_heading(std::string_view line, char separator) {
    ::csv_set_delim(&parser_, static_cast<unsigned char>(separator));
    split_cells(line);
    while (!cells_.empty() && cells_.back().empty()) cells_.pop_back();
    if (cells_.size() > kMostColumns) throw Error("it has more than 1,024 columns");
    columns_.clear();
    for (const std::string& cell : cells_) columns_.push_back(lower_case(trimmed(cell)));
  }

  void add_cell(const std::string& column, std::string_view cell) {
    // `dump` puts this before what a spreadsheet would take for a formula.
    const size_t first = cell.find_first_not_of(' ', 1);
    if (cell.starts_with('\'') && first != std::string_view::npos && cell.find_first_of("=+-@", 1) == first)
      cell.remove_prefix(1);
    if ((column == "ts" || column == "flow" || column == "dur") && lacks_digits(cell)) {
      throw BadLine{"its " + column + " is '" + std::string(cell.substr(0, 40)) +
                    "', which a spreadsheet has rounded; keep that column as text"};
    }
    if (column == "route")
      return object_.add(cell == "late" ? "late" : "deferred", JsonObject::Type::kBool, "true");
    object_.add(column, JsonObject::Type::kString, cell);
  }

  ByteStream& bytes_;
  Stage& stage_;
  RecordLines records_;
  csv_parser parser_{};
  Owned<csv_parser, ::csv_free> owner_{&parser_};
  std::vector<std::string> columns_;
  std::vector<std::string> cells_;
  JsonReader reader_;
  JsonObject object_;
};

}  // namespace

void import_csv(ByteStream& bytes, Stage& stage) { CsvImporter(bytes, stage).read(); }

}  // namespace hvtrace::import
