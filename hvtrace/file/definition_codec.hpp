#pragma once

#include <functional>
#include <string>

#include "record/definitions.hpp"

namespace hvtrace::hvt {

void append_definition(std::string& out, const Definition& definition);
// Skips kinds that it does not know. Throws ProtocolError when it gets to malformed input.
void decode_definitions(std::string_view bytes, const std::function<void(const Definition&)>& take);

}  // namespace hvtrace::hvt
