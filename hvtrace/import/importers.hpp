// The formats that `merge` reads. Each importer puts a whole input on its stage, or throws Error, whose text
// follows the input's name.
#pragma once

#include "import/stage.hpp"

namespace hvtrace::import {

// The values of --format, parted by |.
std::string format_names();

// Goes by the first bytes. Empty if they are of no known format.
std::string_view recognize(std::string_view head);

// Recognizes the format unless the options give it, reads the input and seals the stage.
// `on_progress` gets the share that is read, or a negative number.
void read_input(Stage& stage, const std::function<void(double done)>& on_progress = {});

void import_json_lines(ByteStream& bytes, Stage& stage);
void import_chrome(ByteStream& bytes, Stage& stage);
void import_fxt(ByteStream& bytes, Stage& stage);
void import_kdebug(ByteStream& bytes, Stage& stage);
void import_ktrace(ByteStream& bytes, Stage& stage);
void import_log(ByteStream& bytes, Stage& stage);
// These open the path themselves.
void import_hvt(Stage& stage);
void import_trace_dat(Stage& stage);
void import_ctf(Stage& stage);

bool has_log_line(std::string_view head);

}  // namespace hvtrace::import
