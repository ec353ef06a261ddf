// The libraries that trace a program's GPU work from inside it, and how a program is made to load them.
#pragma once

#include <string>
#include <vector>

#include "base/command_line.hpp"

namespace hvtrace {

struct DeviceLayers {
  // --opencl, --vulkan and --cuda.
  void add_options(Command& command);
  // The option of one that was asked for by name, or nothing.
  std::string named_option() const;
  // The settings that make a program load them, beside any layers that the user has. Throws Error if one that
  // was asked for by name is not installed.
  std::vector<std::string> environment() const;

  bool opencl = false;
  bool vulkan = false;
  bool cuda = false;
  bool all_installed = false;
};

}  // namespace hvtrace
