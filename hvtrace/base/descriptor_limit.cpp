#include "base/descriptor_limit.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <optional>

namespace hvtrace {
namespace {

// Containers can have a hard limit of a billion, and some libraries visit every number below the soft one.
constexpr rlim_t kMostDescriptors = rlim_t{1} << 20;

constinit std::optional<rlimit> limit_at_start;

}  // namespace

void raise_descriptor_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  const rlimit raised{std::min(limit.rlim_max, kMostDescriptors), limit.rlim_max};
  if (raised.rlim_cur > limit.rlim_cur && ::setrlimit(RLIMIT_NOFILE, &raised) == 0) limit_at_start = limit;
}

void restore_descriptor_limit() {
  if (limit_at_start) ::setrlimit(RLIMIT_NOFILE, &*limit_at_start);
}

size_t descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

}  // namespace hvtrace
