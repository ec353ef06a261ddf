// Each function adds its commands to the program.
#pragma once

#include "base/command_line.hpp"

namespace hvtrace::cli {

void add_demo(Command program);
void add_record(Command program);
void add_why(Command program);
void add_serve(Command program);
void add_session_commands(Command program);
void add_status(Command program);
void add_list(Command program);
void add_doctor(Command program);
void add_info(Command program);
// dump, export, and the other commands that work on trace files.
void add_file_commands(Command program);

}  // namespace hvtrace::cli
