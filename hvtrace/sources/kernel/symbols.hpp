// Names for values that a tracepoint's format does not spell out in a usable way.
#pragma once

#include <vector>

#include "record/schema.hpp"

namespace hvtrace {

// Whose virtualization a processor has. The numbers are those of the field `isa` in KVM's events.
enum class KvmVendor : uint8_t { kIntel = 1, kAmd = 2 };

using SymbolTables = std::vector<std::vector<Symbol>>;

// The names of that vendor's exit reasons. `printed` has the tables that the kernel prints the field with. It
// may be newer than this build, whose own table only fills the gaps.
std::vector<Symbol> name_exit_reasons(KvmVendor vendor, const SymbolTables& printed);

// Adds system call names, task states and this processor's exit reasons where the schema has such a field.
void add_known_symbols(Schema& schema, const SymbolTables& exit_tables = {});

}  // namespace hvtrace
