// What machines must record for the slices of a request.
#pragma once

#include "wire/messages.hpp"

namespace hvtrace {

// Throws UsageError if the text of a --slice is wrong, in its probes too.
void check_slice(const std::string& text);

// The request with probes and patterns in place of its slices. A collector never sees a slice, so a guest
// pays only for the events, and passes them on in raw pages. Throws UsageError.
wire::Start without_slices(wire::Start request);

}  // namespace hvtrace
