// What a user means by --vm.
#pragma once

#include <string>

#include "session/agent_link.hpp"

namespace hvtrace {

struct VmAddress {
  // [NAME=]unix:PATH. Throws UsageError.
  explicit VmAddress(const std::string& written);

  Dialer dialer() const;
  // What to tell the user when no agent answers on this link.
  std::string no_answer(const AgentLink& link) const;

  std::string name;
  std::string path;
};

}  // namespace hvtrace
