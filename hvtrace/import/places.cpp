#include "import/places.hpp"

#include "base/text.hpp"
#include "model/task_states.hpp"
#include "record/facts.hpp"

namespace hvtrace::import {
namespace {

Field softirq_field() {
  Field vector{"vec", FieldType::kUint};
  for (const std::string_view name :
       split("HI TIMER NET_TX NET_RX BLOCK IRQ_POLL TASKLET SCHED HRTIMER RCU", " ")) {
    vector.symbols.push_back({vector.symbols.size(), std::string(name)});
  }
  return vector;
}

std::optional<Word> value_of(const Field& field, std::string_view text) {
  const auto named = [&](const Symbol& symbol) { return symbol.name == text; };
  const auto symbol = std::find_if(field.symbols.begin(), field.symbols.end(), named);
  return symbol != field.symbols.end() ? std::optional(symbol->value) : std::nullopt;
}

// FNV-1a, so that a merge gives the same ids on every machine.
uint64_t mix(uint64_t hash, std::string_view bytes) {
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return hash * 0x100000001b3;
}

}  // namespace

LaneId lane_of(Stage& stage, const Place& place, bool marker, Stamp stamp) {
  const MachineId machine = stage.machine(place.machine);
  const bool threads_pid = place.cpu && place.tid != kNoTid;
  const SourceId source =
      stage.source(machine, place.source, SourceRole::kCollector, threads_pid ? kNoPid : place.pid);
  SourceRole& role = stage.sources[raw(source)].info.role;
  // A marker does not show what its source is.
  if (role == SourceRole::kCollector && !marker) {
    role = place.cpu ? SourceRole::kKernel : place.queue ? SourceRole::kDevice : SourceRole::kProcess;
  }
  if (threads_pid && place.pid != kNoPid) stage.learn_thread(machine, {place.tid, place.pid, ""}, stamp);
  if (place.cpu) return stage.lane(source, {LaneKind::kCpu, "", *place.cpu});
  if (place.queue) return stage.lane(source, {LaneKind::kQueue, std::string(*place.queue)});
  return marker ? stage.sources[raw(source)].markers : stage.lane(source, {}, raw(place.tid));
}

const Field* symbolic_field(const Draft& draft, std::string_view name) {
  static const Field kSoftirq = softirq_field();
  static const Field kContext = wake_context_field();
  if (draft.category() == "irq") return name == kSoftirq.name ? &kSoftirq : nullptr;
  if (draft.category() != "sched") return nullptr;
  return name == task_state_field().name ? &task_state_field() : name == kContext.name ? &kContext : nullptr;
}

void add_text_or_symbol(Draft& draft, std::string_view name, std::string_view text) {
  const Field* field = symbolic_field(draft, name);
  const auto value = field == nullptr               ? std::nullopt
                     : field == &task_state_field() ? task_state_named(text)
                                                    : value_of(*field, text);
  value ? draft.add_symbolic(*field, *value) : draft.add_text(name, text);
}

void start_zircon_switch(Draft& draft, const SwitchedThread& previous, uint64_t state,
                         const SwitchedThread& next) {
  // New, running, suspended, blocked, dying and dead.
  constexpr std::array<std::string_view, 6> kStates{"R", "R", "T", "S", "Z", "X"};
  draft.start("sched", "sched_switch", EventKind::kInstant);
  draft.add_text("prev_comm", previous.name);
  draft.add("prev_pid", FieldType::kInt, raw(previous.tid));
  draft.add("prev_prio", FieldType::kInt, previous.priority);
  add_text_or_symbol(draft, "prev_state", state < kStates.size() ? kStates.at(state) : "S");
  draft.add_text("next_comm", next.name);
  draft.add("next_pid", FieldType::kInt, raw(next.tid));
  draft.add("next_prio", FieldType::kInt, next.priority);
}

uint64_t private_flow(const Stage& stage, std::string_view scope, std::string_view id) {
  // 53 bits, which every JSON reader keeps.
  return mix(mix(mix(0xcbf29ce484222325, stage.options().path), scope), id) % ((uint64_t{1} << 53) - 1) + 1;
}

}  // namespace hvtrace::import
