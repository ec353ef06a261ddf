// The names of this kernel's functions, for its stacks.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace hvtrace {

class StackNames {
 public:
  // From the text of /proc/kallsyms.
  explicit StackNames(std::string_view symbols);

  // True where the kernel hides its addresses.
  bool empty() const { return functions_.empty(); }
  // "innermost < its caller < ...", without the tracer's own frames. An unknown address is in hex.
  std::string describe(std::span<const uint64_t> addresses) const;
  // Empty if it is not known.
  std::string_view name_at(uint64_t address) const;

 private:
  struct Function {
    uint64_t address;
    size_t module;  // A hash of its name.
    uint32_t name_start;
    uint32_t name_size;
  };

  std::vector<Function> functions_;  // By address.
  std::string names_;
};

}  // namespace hvtrace
