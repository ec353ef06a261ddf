// How a function's slice learns of its end.
//
// The kernel's return probe replaces the return address on the stack. An exception's unwinder cannot get past
// that address, and ends the program. So in a file that uses exceptions, each of the function's return
// instructions gets an ordinary probe, where that is enough to see every return.
#pragma once

#include "sources/kernel/elf_file.hpp"

namespace hvtrace {

struct ReturnSites {
  std::vector<uint64_t> offsets{};  // In the file. Empty if the kernel's return probe is to be used.
  std::string risk{};               // Why that probe has to be used although an exception may pass it.
};

// Throws Error.
ReturnSites find_return_sites(const ElfFile& file, const std::string& function);

}  // namespace hvtrace
