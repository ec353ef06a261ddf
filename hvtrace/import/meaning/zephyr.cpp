// Zephyr's CTF events: a slice for each time that a thread runs, and one for each interrupt.
#include <fmt/core.h>

#include "import/meaning/meaning.hpp"
#include "import/places.hpp"

namespace hvtrace::import {
namespace {

// It takes the trace to be of one core, since the events do not say which they are from.
class Zephyr final : public Interpreter {
 public:
  explicit Zephyr(Stage& stage) : stage_(stage) {}

  bool wants(const Schema& schema) const override {
    return schema.category.empty() &&
           (schema.name == "thread_switched_in" || schema.name == "thread_switched_out" ||
            schema.name == "isr_enter" || schema.name.starts_with("isr_exit"));
  }

  void take(const Event& record, const Schema& schema) override {
    const MachineId machine = stage_.machine_of(record.lane);
    const SourceId source =
        stage_.source(machine, stage_.options().stem() + " threads", SourceRole::kProcess);
    if (schema.name.starts_with("isr_")) return take_interrupt(record, schema.name == "isr_enter", source);

    const bool switches_in = schema.name == "thread_switched_in";
    const std::optional<uint64_t> address = number_in(record, schema, "thread_id");
    std::string name(text_in(record, schema, "name"));
    // If the switch out was lost, the next switch in ends the run.
    if (running_) add(record, *running_, "thread", running_name_, EventKind::kEnd);
    running_.reset();
    if (!switches_in || !address) return;
    if (name.empty() || name == "unknown") name = fmt::format("0x{:x}", *address);
    const Tid tid{fold_id(*address)};
    stage_.learn_thread(machine, {tid, kNoPid, name}, stamp_of(record));
    running_ = Staged{.lane = stage_.lane(source, {}, raw(tid)), .tid = tid};
    running_name_ = name;
    add(record, *running_, "thread", name, EventKind::kBegin);
  }

 private:
  void take_interrupt(const Event& record, bool enters, SourceId source) {
    if (!enters && interrupts_ == 0) return;
    enters ? ++interrupts_ : --interrupts_;
    add(record, {.lane = stage_.lane(source, {LaneKind::kThread, "interrupts"}, raw(kNoTid))}, "irq", "isr",
        enters ? EventKind::kBegin : EventKind::kEnd);
  }

  void add(const Event& cause, Staged place, std::string_view category, std::string_view name,
           EventKind kind) {
    place.stamp = stamp_of(cause);
    place.error = cause.error;
    draft_.start(category, name, kind);
    stage_.add(place, draft_);
  }

  Stage& stage_;
  std::optional<Staged> running_;
  std::string running_name_;
  uint64_t interrupts_ = 0;  // That are open.
  Draft draft_;
};

}  // namespace

std::unique_ptr<Interpreter> interpret_zephyr(Stage& stage) { return std::make_unique<Zephyr>(stage); }

}  // namespace hvtrace::import
