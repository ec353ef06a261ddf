// Turns what it can of a --where condition into the kernel's own filter for one tracepoint.
#pragma once

#include "query/expression.hpp"
#include "sources/kernel/tracepoint.hpp"

namespace hvtrace {

// The kernel takes a filter of at most a page.
inline constexpr size_t kMaxFilterBytes = 4000;

// Every event for which the condition holds passes the filter; others may. Empty if all must pass, and
// nothing if the condition holds for none.
std::optional<std::string> push_down(const query::Expression& condition, const Tracepoint& tracepoint);

}  // namespace hvtrace
