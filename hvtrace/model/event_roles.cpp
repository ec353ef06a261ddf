#include "model/event_roles.hpp"

#include <algorithm>

#include "record/markers.hpp"

namespace hvtrace {

EventRole::EventRole(const Schema& schema)
    : kind(schema.kind), marker(is_marker(schema)), flow(schema.find(FieldType::kFlow)) {
  const std::string name = schema.full_name();
  marks_loss = marker && schema.name == "lost";
  enters_guest = name == "kvm:kvm_entry";
  exits_guest = name == "kvm:kvm_exit";
  if (exits_guest) exit_reason = schema.find("exit_reason");

  const auto next = schema.find("next_pid");
  const auto state = schema.find("prev_state");
  if (name == "sched:sched_switch" && next && state) {
    const auto comm = schema.find("next_comm");
    switches = {*next, *state, comm && schema.fields[*comm].type == FieldType::kString ? comm : std::nullopt};
  }
  const auto woken = schema.find("pid");
  if ((name == "sched:sched_waking" || name == "sched:sched_wakeup") && woken) {
    wakes = {*woken, schema.find("target_cpu")};
  }
  if (const auto field = schema.find("queued")) {
    // JSON lines keep a time as a plain integer.
    const FieldType type = schema.fields[*field].type;
    if (type == FieldType::kTime || type == FieldType::kInt) queued = field;
  }
}

void EventRoles::learn_schemas() {
  for (; known_ < catalog_.schemas().size(); ++known_) roles_.emplace_back(catalog_.schemas()[known_]);
}

bool has_kvm_events(const Catalog& catalog) {
  return std::any_of(catalog.schemas().begin(), catalog.schemas().end(),
                     [](const Schema& schema) { return EventRole(schema).enters_guest; });
}

}  // namespace hvtrace
