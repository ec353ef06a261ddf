// The profiler's part of a request, and the rules for sharing it and for permitting it.
#pragma once

#include <span>

#include "sources/permission.hpp"
#include "wire/messages.hpp"

namespace hvtrace {

// It is no multiple of a common timer's rate, so samples do not keep meeting the same work.
inline constexpr uint32_t kUsualProfileHz = 99;
inline constexpr uint32_t kMaxProfileHz = 1000;

struct ProfileConfig {
  // After the kernel's and the programs' rules. All sessions get the highest rate that any wants.
  static void combine(std::span<const wire::Start> requests, wire::Start& all);
  // Throws NotPermitted.
  static void permit(const wire::Start& wanted, const Permission& permission);

  // For a request with a rate. Throws Error.
  explicit ProfileConfig(const wire::Start& request);

  // How long samples may stay in their ring.
  Nanos drain_period() const;
  bool wants(Pid pid) const;
  bool operator==(const ProfileConfig&) const = default;

  Nanos period;
  size_t ring_bytes;
  std::vector<uint32_t> cpus;  // Never empty. Some may be offline.
  std::vector<Pid> processes;  // Empty for all.
};

// The numbers of all CPUs that this machine could have online.
std::vector<uint32_t> possible_cpus();

}  // namespace hvtrace
