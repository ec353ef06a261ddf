// The answer of `why` as a page.
#pragma once

#include "why/explanation.hpp"

namespace hvtrace::analysis {

// One page that needs nothing else, and has no script. Its size is bounded, however long the paths and the
// texts are. `title` names the trace.
std::string to_html(const why::Explanation& explanation, std::string_view title);

}  // namespace hvtrace::analysis
