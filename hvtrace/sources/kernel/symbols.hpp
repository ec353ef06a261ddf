// Names for values that a tracepoint's format does not spell out in a usable way.
#pragma once

#include "record/schema.hpp"

namespace hvtrace {

// Adds system call names, task states and KVM exit reasons where the schema has such a field.
void add_known_symbols(Schema& schema);

}  // namespace hvtrace
