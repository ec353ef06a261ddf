// The programs' part of a request, and the rules for sharing it and for permitting it.
#pragma once

#include <span>

#include "sources/permission.hpp"
#include "wire/local_messages.hpp"
#include "wire/messages.hpp"

namespace hvtrace {

class ProgramConfig {
 public:
  // Sets the options in `all` that choose programs to the least that serves each of `requests`.
  static void combine(std::span<const wire::Start> requests, wire::Start& all);
  // Sets those options in `granted` to what is allowed. Throws UsageError for a request that is too large.
  static void permit(const wire::Start& wanted, const Permission& permission, wire::Start& granted);

  // Wants no program.
  ProgramConfig() = default;
  // Throws Error.
  explicit ProgramConfig(const wire::Start& request);

  bool wants_any() const { return configuration_.recording; }
  bool wants(Pid pid, Uid user) const;
  // What to tell that program.
  local::Configure for_program(Pid pid, Uid user) const;

 private:
  local::Configure configuration_;
  std::vector<Uid> users_;      // Empty for all.
  std::vector<Pid> processes_;  // Empty for all.
};

}  // namespace hvtrace
