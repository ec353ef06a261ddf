// Which tracepoints a user's patterns mean.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "record/patterns.hpp"

namespace hvtrace {

// Whether the tracepoint or fact "category:name" is in the set named "default".
bool in_default_set(std::string_view name);

// Whether the tracepoint or fact "category:name" is recorded for all processes, whichever a request names.
bool passes_any_pid(std::string_view name);

// The "category:name" of the events of a --probe. Throws UsageError if the spec is bad.
std::string probe_event_name(const std::string& spec);

// Throws Error for a pattern that can only be a misspelt tracepoint.
void check_spelling(const EventFilter& filter, const std::vector<std::string>& available);

// The names among `available` that pass. Checks the spelling.
std::vector<std::string> select_tracepoints(const EventFilter& filter,
                                            const std::vector<std::string>& available);

// The first pattern that plainly asks for kernel events, for when the kernel cannot be asked. Or null.
std::optional<Pattern> find_kernel_pattern(const EventFilter& filter);

}  // namespace hvtrace
