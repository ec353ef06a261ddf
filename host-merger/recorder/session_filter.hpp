// Which of the recorder's events one session wants, and what all sessions together ask of a machine.
#pragma once

#include <functional>
#include <optional>

#include "record/catalog.hpp"
#include "record/patterns.hpp"
#include "wire/messages.hpp"

namespace hvtrace {

class SessionFilter {
 public:
  // `has_guest` may come to hold for more machines later.
  SessionFilter(wire::Start request, std::function<bool(const std::string&)> has_guest)
      : request_(std::move(request)), has_guest_(std::move(has_guest)) {}

  // For a recorder's only session. The sources are asked for exactly what it wants, so all that comes passes.
  void pass_all() { passes_all_ = true; }
  bool passes_all() const { return passes_all_; }

  const wire::Start& request() const { return request_; }
  bool shows(const std::string& machine) const { return machine == "host" || has_guest_(machine); }
  bool shows(const Catalog& catalog, const SourceInfo& source);
  // For any source. Only then may a schema be told to a session that has had no record of it.
  bool names(const Schema& schema) const;
  bool passes(const Catalog& catalog, const SourceInfo& source, const Event& event);

 private:
  enum class Verdict : uint8_t { kUnknown, kFails, kPasses, kPassesForAnyProcess };
  struct Machine {
    wire::Start request;
    EventFilter filter;
    std::vector<Verdict> of_kernel{};  // Both by schema.
    std::vector<Verdict> of_programs{};

    bool has(Pid pid) const;
    bool shows(const SourceInfo& source) const;
    Verdict judge(const Schema& schema, bool kernel) const;
  };

  Machine& machine(const Catalog& catalog, MachineId id);

  wire::Start request_;
  std::function<bool(const std::string&)> has_guest_;
  std::vector<Machine> machines_;
  bool passes_all_ = false;
};

// The least request that serves every filter. Nothing if none shows the machine.
std::optional<wire::Start> combine(const std::vector<const SessionFilter*>& filters,
                                   const std::string& machine);

}  // namespace hvtrace
