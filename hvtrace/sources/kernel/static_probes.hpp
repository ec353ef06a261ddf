// A program's static probes (USDT), in the terms of the kernel's uprobe_events.
#pragma once

#include "sources/kernel/probe_spec.hpp"
#include "wire/messages.hpp"

namespace hvtrace {

// The source of a listing of static probes.
inline constexpr std::string_view kStaticProbeSource = "usdt";

// Where an argument of a static probe is at one site.
struct ProbeOperand {
  uint32_t bytes = 8;
  bool is_signed = false;
  bool is_constant = false;
  std::string fetch{};        // As in "%bx" or "-8(%bp)". Empty if it is a variable, or cannot be fetched.
  std::string variable{};     // A symbol,
  int64_t from_variable = 0;  // and how far behind it the argument lies.

  std::string type() const { return (is_signed ? "s" : "u") + std::to_string(8 * bytes); }
};

// From the assembler's syntax for x86-64 or arm64.
std::vector<ProbeOperand> parse_operands(std::string_view text);

struct StaticPlaces {
  // Each is a place and its arguments, as in "/FILE:0x4722d3(0x88595e) sql=+0(%bx):string".
  std::vector<std::string> sites;
  std::string warning;
};

// Throws Error.
StaticPlaces places_of_static_probe(const ProbeSpec& spec);

// The answer to a wire::List that names a file. Each event is "PROVIDER:NAME" and its arguments.
std::vector<wire::Listing> list_static_probes(const std::string& file);

}  // namespace hvtrace
