#include "why/survey.hpp"

namespace hvtrace::why {

Survey::Survey(const Trace& trace, const Question& question)
    : about_thread_(!question.thread.empty()),
      census_(catalog(), trace, question),
      has_queues_(std::ranges::any_of(
          trace.catalog.lanes(), [](const LaneInfo& lane) { return lane.spec.kind == LaneKind::kQueue; })),
      devices_(catalog(), question.window.from, question.window.to, [this](const IdleGap& gap) {
        if (!about_thread_) census_.add(gap);
      }) {
  trace.play(*this, {});
  overview_.finish();
  census_.finish(overview_);
}

void Survey::consume(std::span<const Event> events) {
  overview_.add(events);
  if (has_queues_) devices_.add(events);
  about_thread_ ? follow_threads(events) : census_.add(events);
}

void Survey::follow_threads(std::span<const Event> events) {
  for (const Event& event : events) {
    const EventRole& role = roles_.of(event);
    const MachineId machine = catalog().source_of(event.lane).machine;
    if (role.switches) ++lives_[thread_key(machine, event.tid)].switches;
    if (role.sign == EventRole::Sign::kThreadEnds)
      lives_[thread_key(machine, event.tid)].period.end = event.time;
    if (role.wakes && catalog().schema(event.schema).name == "sched_wakeup_new") {
      lives_[thread_key(machine, role.wakes->woken_thread(event))] = {{event.time, kNever}};
    }
  }
}

}  // namespace hvtrace::why
