#include "collector/request_rules.hpp"

#include "sources/kernel/kernel_config.hpp"
#include "sources/profile/profile_config.hpp"
#include "sources/programs/program_config.hpp"

namespace hvtrace {

wire::Start combine_requests(std::span<const wire::Start> requests) {
  if (requests.size() == 1) return requests.front();
  wire::Start all{.buffer_bytes = 0};
  for (const wire::Start& request : requests) {
    all.patterns.emplace_back(request.kernel ? EventFilter::kOr : EventFilter::kOrPrograms);
    all.patterns.insert(all.patterns.end(), request.patterns.begin(), request.patterns.end());
    all.buffer_bytes = std::max(all.buffer_bytes, request.buffer_bytes);
  }
  ProgramConfig::combine(requests, all);
  KernelConfig::combine(requests, all);
  ProfileConfig::combine(requests, all);
  return all;
}

wire::Start permit_request(const wire::Start& wanted, const Permission& permission,
                           std::vector<std::string>& warnings) {
  for (const std::string& pattern : wanted.patterns) {
    // It would start a list of its own among those of all sessions.
    if (pattern.starts_with('|')) throw UsageError("a pattern cannot start with '|'; give each its own -e");
  }
  // An ordinary user gets only the options that a source grants. The buffers, which all sessions share, keep
  // their default size.
  wire::Start granted =
      permission.level >= Permission::Level::kAllData ? wanted : wire::Start{wanted.patterns};
  ProgramConfig::permit(wanted, permission, granted);
  KernelConfig::permit(wanted, permission, granted, warnings);
  ProfileConfig::permit(wanted, permission);
  return granted;
}

}  // namespace hvtrace
