// Where the rest of hvtrace is, seen from the running program. A build folder and an installation are laid
// out alike.
#pragma once

#include <string>

namespace hvtrace {

// In bin/, and in lib/hvtrace/. Both throw Error if it is not there.
std::string find_program(const std::string& name);
std::string find_part(const std::string& name);

// The user's folder for what can be made again. Throws Error if it cannot be made.
std::string cache_folder();

// The setting that makes a program load the OpenCL layer, beside any layers that the user has.
std::string opencl_layer_setting();

}  // namespace hvtrace
