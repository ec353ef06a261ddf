// The places that can be probed in a 64-bit program or library. The file is untrusted.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/handles.hpp"

struct Dwarf_CFI_s;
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

struct FunctionCode {
  uint64_t address = 0;
  uint64_t offset = 0;  // In the file.
  std::string bytes;

  bool has(uint64_t place) const { return place - address < bytes.size(); }
};

enum class Processor : uint8_t { kX86, kArm64, kOther };

// All of these throw Error.
class ElfFile {
 public:
  explicit ElfFile(std::string path);

  // Where a function's code starts, in bytes from the file's start.
  uint64_t offset_of_function(const std::string& name) const;
  std::optional<uint64_t> address_of_variable(const std::string& name) const;
  std::vector<ProbeSite> probe_sites() const;

  // Whether the page with this offset is in several segments that are loaded as writable.
  bool is_written_twice(uint64_t offset) const;
  Processor processor() const;
  bool has_section(std::string_view name) const;
  bool imports(std::string_view symbol) const;
  // Empty if there is no such function, or its size is unknown or above 1 MiB.
  std::optional<FunctionCode> code_of(const std::string& function) const;
  // Whether the tables for unwinding say that the function at this address has more on the stack than
  // its caller left there. A jump from there is then no tail call.
  bool has_frame_at(uint64_t address) const;

 private:
  struct Close {
    void operator()(Elf* elf) const;
    void operator()(Dwarf_CFI_s* tables) const;
  };

  void require(bool holds) const;
  std::optional<uint64_t> offset_of(uint64_t address) const;

  std::string path_;
  Fd fd_;
  std::unique_ptr<Elf, Close> elf_;
  mutable std::unique_ptr<Dwarf_CFI_s, Close> unwinding_;  // Read when it is first needed.
};

}  // namespace hvtrace
