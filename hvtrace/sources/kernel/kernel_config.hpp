// The kernel's part of a request, parsed and checked, and the rules for sharing it and for permitting it.
#pragma once

#include "query/expression.hpp"
#include "record/patterns.hpp"
#include "sources/kernel/probe_spec.hpp"
#include "sources/permission.hpp"
#include "wire/messages.hpp"

namespace hvtrace {

struct KernelConfig {
  // Sets the kernel's options in `all` to the least that serves each of `requests`.
  static void combine(std::span<const wire::Start> requests, wire::Start& all);
  // Throws NotPermitted for an option that is not allowed, unless the request can do without it. `granted`
  // starts as a copy of `wanted` from Level::kAllData up, and below that as the defaults.
  static void permit(const wire::Start& wanted, const Permission& permission, wire::Start& granted,
                     std::vector<std::string>& warnings);

  // Throws Error.
  explicit KernelConfig(const wire::Start& request);

  // Fills in the lists of tracepoints. Throws Error for a misspelt one.
  void choose_from(std::vector<std::string> tracepoints);
  // What cannot be done without tracefs, as the user wrote it. Empty if the request can do without.
  std::string demand() const;
  bool wants_stack(const Schema& schema) const;
  // A warning for each option that can have no effect.
  std::vector<std::string> in_vain() const;

  EventFilter filter;
  EventFilter stacks;
  size_t buffer_bytes;
  bool trace_self;
  std::vector<ProbeSpec> probes;
  std::vector<wire::DeviceSpec> devices;
  std::vector<Pid> processes;
  std::vector<uint32_t> cpus;
  std::optional<query::Expression> condition;

  std::vector<std::string> available;
  std::vector<std::string> chosen;
};

}  // namespace hvtrace
