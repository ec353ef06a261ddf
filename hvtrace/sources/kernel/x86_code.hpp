// Decodes x86-64 instructions. The disassemblers that Debian has are either not static or larger than the
// whole agent.
#pragma once

#include <optional>
#include <string_view>

#include "sources/kernel/instruction.hpp"

namespace hvtrace {

using X86Instruction = Instruction;

// The first instruction of `code`. Empty if it is cut short, or is none that a compiler writes.
std::optional<X86Instruction> decode_x86(std::string_view code);

}  // namespace hvtrace
