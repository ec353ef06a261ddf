// The formats that `merge` reads. Each importer puts a whole input on its stage, or throws Error, whose text
// follows the input's name.
#pragma once

#include "import/stage.hpp"

namespace hvtrace::import {

// The values of --format, parted by |.
std::string format_names();

// Goes by the first bytes. Empty if they are of no known format.
std::string_view recognize(std::string_view head);
// For a format that is known but not read: what it is, and the command that converts it. Else empty.
std::string_view advice_on(std::string_view head);

// Recognizes the format unless the options give it, reads the input and seals the stage.
// `on_progress` gets the share that is read, or a negative number.
void read_input(Stage& stage, const std::function<void(double done)>& on_progress = {});

void import_json_lines(ByteStream& bytes, Stage& stage);
void import_chrome(ByteStream& bytes, Stage& stage);
// For a trace inside a page. It leaves what follows the trace.
void import_chrome_within(ByteStream& bytes, Stage& stage);
void import_csv(ByteStream& bytes, Stage& stage);
void import_perfetto(ByteStream& bytes, Stage& stage);
void import_ftrace_text(ByteStream& bytes, Stage& stage);
void import_perf_script(ByteStream& bytes, Stage& stage);
void import_fxt(ByteStream& bytes, Stage& stage);
void import_kdebug(ByteStream& bytes, Stage& stage);
void import_ktrace(ByteStream& bytes, Stage& stage);
void import_log(ByteStream& bytes, Stage& stage);
// These open the path themselves.
void import_hvt(Stage& stage);
void import_trace_dat(Stage& stage);
void import_ctf(Stage& stage);

// What recognize() asks each importer.
bool is_perfetto(std::string_view head);
bool is_web_page(std::string_view head);
bool is_perf_script_line(std::string_view line);
// Where the text that `atrace -z` packed starts, if this is its output.
std::optional<size_t> packed_atrace_start(std::string_view head);
// If the line is the heading of our CSV.
std::optional<char> csv_separator(std::string_view line);
using LogLineTest = std::function<bool(std::string_view line)>;
LogLineTest log_line_test();

}  // namespace hvtrace::import
