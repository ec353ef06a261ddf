// The places that can be probed in a 64-bit program or library. The file is untrusted.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/handles.hpp"

struct Elf;

namespace hvtrace {

// One site of a static probe (USDT). A probe has several where its code was inlined or repeated.
struct ProbeSite {
  std::string provider;
  std::string name;
  std::string operands;  // In the assembler's syntax, as in "8@%rbx -4@12(%rbp)".
  uint64_t address = 0;
  // In bytes from the file's start. The program skips the probe while its semaphore is 0, if it has one.
  uint64_t offset = 0;
  uint64_t semaphore = 0;
};

// All of these throw Error.
class ElfFile {
 public:
  explicit ElfFile(std::string path);

  // Where a function's code starts, in bytes from the file's start.
  uint64_t offset_of_function(const std::string& name) const;
  std::optional<uint64_t> address_of_variable(const std::string& name) const;
  std::vector<ProbeSite> probe_sites() const;

 private:
  struct Close {
    void operator()(Elf* elf) const;
  };

  void require(bool holds) const;
  std::optional<uint64_t> offset_of(uint64_t address) const;

  std::string path_;
  Fd fd_;
  std::unique_ptr<Elf, Close> elf_;
};

}  // namespace hvtrace
