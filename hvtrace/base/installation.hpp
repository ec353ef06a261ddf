// Where the rest of hvtrace is, seen from the running program. A build folder and an installation are laid
// out alike.
#pragma once

#include <string>

namespace hvtrace {

// In bin/, and in lib/hvtrace/. Both throw Error if it is not there.
std::string find_program(const std::string& name);
std::string find_part(const std::string& name, const std::string& remedy = "");
bool has_part(const std::string& name);

// The user's folder for what can be made again. Scripts write there by path, so root takes /var/cache/hvtrace
// if another user controls it. Throws Error if it cannot be made.
std::string cache_folder();

// For a feature that this build lacks. `packages` are Debian's.
[[noreturn]] void throw_built_without(const std::string& feature, const std::string& packages);

// Empty if it is not set.
std::string environment_variable(const char* name);

}  // namespace hvtrace
