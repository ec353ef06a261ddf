// The call stacks that records carry.
#pragma once

#include <string_view>
#include <vector>

#include "record/catalog.hpp"

namespace hvtrace {

// The instant that --profile makes. Its thread was running, and it stands for `period_ns` of that.
inline constexpr std::string_view kSampleEvent = "profile:sample";
// The name of each machine's source of samples.
inline constexpr std::string_view kProfileSource = "profile";
// In a field `stack`, this stands between a function and its caller.
inline constexpr std::string_view kFrameSeparator = " < ";

inline Schema sample_schema() {
  return {"profile",
          "sample",
          EventKind::kInstant,
          {{"period_ns", FieldType::kUint}, {"stack", FieldType::kString}}};
}

// The functions of a sample, or of a tracepoint recorded with --stack, the innermost first. Empty for any
// other record. They last as long as the event and the catalog.
std::vector<std::string_view> frames_of(const Catalog& catalog, const Event& event);

}  // namespace hvtrace
