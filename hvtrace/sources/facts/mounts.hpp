// The table of mounts in /proc/PID/mountinfo.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace hvtrace {

inline constexpr const char* kOwnMounts = "/proc/self/mountinfo";

struct Mount {
  uint64_t id = 0;
  std::string root;  // The folder of the file system that is mounted.
  std::string place;
  std::string type;
  std::string source;
  std::string options;  // The file system's own.
};

// Empty if the file cannot be read.
std::vector<Mount> read_mounts(const std::string& path = kOwnMounts);

}  // namespace hvtrace
