// What the report needs to know of each schema, looked up once.
#pragma once

#include <optional>
#include <vector>

#include "record/catalog.hpp"
#include "record/markers.hpp"

namespace hvtrace::analysis {

struct EventRole {
  // The fields of a scheduler event.
  struct Switch {
    size_t next;
    size_t previous_state;
    std::optional<size_t> next_name;
  };

  explicit EventRole(const Schema& schema)
      : kind(schema.kind), marker(is_marker(schema)), flow(schema.find(FieldType::kFlow)) {
    const std::string name = schema.full_name();
    const auto next = schema.find("next_pid");
    const auto state = schema.find("prev_state");
    if (name == "sched:sched_switch" && next && state) {
      const auto comm = schema.find("next_comm");
      switches = {*next, *state,
                  comm && schema.fields[*comm].type == FieldType::kString ? comm : std::nullopt};
    }
    if (name == "sched:sched_waking" || name == "sched:sched_wakeup") woken = schema.find("pid");
    if (const auto field = schema.find("queued")) {
      // JSON lines keep a time as a plain integer.
      const FieldType type = schema.fields[*field].type;
      if (type == FieldType::kTime || type == FieldType::kInt) queued = field;
    }
  }

  uint64_t flow_of(const Event& event) const { return flow ? event.payload[*flow] : 0; }

  EventKind kind;
  bool marker;
  std::optional<size_t> flow;
  std::optional<Switch> switches;
  std::optional<size_t> woken;
  std::optional<size_t> queued;  // When a device's command was handed to its queue.
};

class EventRoles {
 public:
  explicit EventRoles(const Catalog& catalog) : catalog_(catalog) {}

  const EventRole& of(const Event& event) {
    while (roles_.size() <= raw(event.schema)) roles_.emplace_back(catalog_.schemas()[roles_.size()]);
    return roles_[raw(event.schema)];
  }

 private:
  const Catalog& catalog_;
  std::vector<EventRole> roles_;
};

inline Tid tid_in(const Event& event, size_t field) {
  return Tid{static_cast<int32_t>(event.integer(field))};
}

// Without KVM's entries and exits, nothing says where a running vCPU is.
inline bool has_kvm_events(const Catalog& catalog) {
  return std::any_of(catalog.schemas().begin(), catalog.schemas().end(), [](const Schema& schema) {
    return schema.category == "kvm" && schema.name == "kvm_entry";
  });
}

// A CPU of any machine.
using CpuKey = std::pair<MachineId, uint32_t>;

}  // namespace hvtrace::analysis
