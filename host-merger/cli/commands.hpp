// Each function adds its commands to the program.
#pragma once

#include "base/command_line.hpp"

namespace hvtrace::cli {

void add_demo(Command program);
void add_record(Command program);
void add_list(Command program);
void add_info(Command program);
void add_dump_and_export(Command program);

}  // namespace hvtrace::cli
