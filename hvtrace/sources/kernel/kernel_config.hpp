// The kernel's part of a request, parsed and checked.
#pragma once

#include "query/expression.hpp"
#include "record/patterns.hpp"
#include "sources/kernel/probe_spec.hpp"
#include "wire/messages.hpp"

namespace hvtrace {

struct KernelConfig {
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
  std::vector<ProbeSpec> probes;
  std::vector<wire::DeviceSpec> devices;
  std::vector<Pid> processes;
  std::vector<uint32_t> cpus;
  std::optional<query::Expression> condition;

  std::vector<std::string> available;
  std::vector<std::string> chosen;
};

}  // namespace hvtrace
