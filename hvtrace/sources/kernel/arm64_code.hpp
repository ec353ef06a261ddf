// Decodes arm64 instructions.
#pragma once

#include <optional>
#include <string_view>

#include "sources/kernel/instruction.hpp"

namespace hvtrace {

// The first instruction of `code`. Empty if it is cut short, or is a return that the kernel cannot probe.
std::optional<Instruction> decode_arm64(std::string_view code);

}  // namespace hvtrace
