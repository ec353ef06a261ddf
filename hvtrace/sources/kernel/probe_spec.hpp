// The text of --probe: [MACHINE/][NAME=]KIND:[FILE:]PLACE [ARGUMENT...]. docs/filters.md is its reference.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace hvtrace {

inline constexpr std::string_view kProbeCategory = "probe";

// No part has white space or a character that could end the kernel's command.
struct ProbeSpec {
  std::string name;
  bool at_return = false;
  std::string file;     // Empty for the kernel.
  std::string symbol;   // Empty if the offset is into the file.
  uint64_t offset = 0;  // From the symbol.
  std::vector<std::string> arguments;
  bool is_static = false;  // The symbol is the name of a static probe (USDT),
  std::string provider;    // of this provider, or of any.

  std::string event_name() const { return std::string(kProbeCategory) + ":" + name; }
  bool is_for_slice() const;
  // What messages call it: the name of a slice's probe would mean nothing to the user.
  std::string title() const;
  bool operator==(const ProbeSpec&) const = default;
};

// Throws UsageError.
ProbeSpec parse_probe(const std::string& text);

}  // namespace hvtrace
