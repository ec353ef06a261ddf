#pragma once

#include "base/files.hpp"

namespace hvtrace::fuzz {

class MemoryFile {
 public:
  explicit MemoryFile(std::string_view content = {}) { write_all(fd_.get(), content); }

  const Fd& fd() const { return fd_; }
  std::string path() const { return "/proc/self/fd/" + std::to_string(fd_.get()); }

 private:
  Fd fd_{::memfd_create("fuzz", MFD_CLOEXEC)};
};

}  // namespace hvtrace::fuzz
