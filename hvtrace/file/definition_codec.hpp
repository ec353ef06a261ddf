#pragma once

#include <string>
#include <vector>

#include "record/definitions.hpp"

namespace hvtrace::hvt {

void append_definition(std::string& out, const Definition& definition);
// Skips kinds that it does not know. Throws ProtocolError on malformed input.
std::vector<Definition> decode_definitions(std::string_view bytes);

}  // namespace hvtrace::hvt
