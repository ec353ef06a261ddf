// The call stacks that records carry.
#pragma once

#include <string_view>
#include <vector>

#include "record/catalog.hpp"

namespace hvtrace {

// The instant that --profile makes. Its thread was running, and it stands for `period_ns` of that.
inline constexpr std::string_view kSampleEvent = "profile:sample";

// The functions of a sample, or of a tracepoint recorded with --stack, the innermost first. Empty for any
// other record. They last as long as the event and the catalog.
std::vector<std::string_view> frames_of(const Catalog& catalog, const Event& event);

}  // namespace hvtrace
