#include "storage/trigger.hpp"

#include "query/outlook.hpp"

namespace hvtrace {
namespace {

// A slice that ends this soon after its limit fires the trigger by its end, so that a snapshot has all of it.
constexpr Nanos kTimeToEnd = 500ms;
constexpr Nanos kSearchPeriod = 50ms;

}  // namespace

Trigger::Trigger(const std::string& condition, Nanos after, const query::SliceSink* slices,
                 query::WaitSink* waits)
    : condition_(condition), judge_(condition_, catalog()), after_(after), slices_(slices), waits_(waits) {}

// The ring may still hold slower slices, which earlier snapshots have explained.
why::Question Trigger::question_about(const Event& event) const {
  const Schema& schema = catalog().schema(event.schema);
  const MachineId machine = catalog().source_of(event.lane).machine;
  why::Question question;
  if (query::is_wait(catalog(), event)) {
    why::Wait& wait = question.wait.emplace(why::Wait{machine, event.time, event.duration()});
    if (const auto vcpu = schema.find("vcpu")) wait.vcpu = static_cast<uint32_t>(event.payload[*vcpu]);
    if (const auto disk = schema.find("dev")) wait.disk = DiskId{static_cast<uint32_t>(event.payload[*disk])};
    wait.submitter = event.tid;
  } else if (schema.kind != EventKind::kInstant && schema.kind != EventKind::kCounter) {
    question.patterns = {catalog().machine(machine).name + "/" + schema.full_name()};
    question.slowest_from = event.time;
  }
  return question;
}

void Trigger::note_match(const Event& event, Nanos when, const char* remark) {
  if (match_) return;
  match_ = {catalog().machine(catalog().source_of(event.lane).machine).name + "/" +
                catalog().schema(event.schema).full_name() + remark,
            question_about(event)};
  due_ = when + after_;
}

void Trigger::consume(std::span<const Event> events) {
  for (const Event& event : events) {
    const query::Judge::Verdict verdict = judge_.judge(event);
    if (!verdict.passes || (verdict.begin && fired_slices_.erase(verdict.begins_before) > 0)) continue;
    const bool is_span = catalog().schema(event.schema).kind == EventKind::kSpan;
    if (is_span && fired_spans_.erase({event.time, event.lane, event.tid}) > 0) continue;
    note_match(event, event.time + (is_span ? event.duration() : 0ns), "");
  }
}

void Trigger::find_overdue(Nanos now) {
  if (!condition_.uses(query::Property::Key::kDur)) return;
  // One that passes at any length has no limit to be past.
  const auto is_overdue = [&](const Event& begin, Nanos until) {
    return begin.time < until && query::is_sure_to_hold(condition_, {catalog(), begin}, until - begin.time) &&
           !query::is_sure_to_hold(condition_, {catalog(), begin}, -1ns);
  };
  // A program that has gone is not slow, whatever it left open.
  const auto fire = [&](const Event& begin) {
    const Ending ending = catalog().status(catalog().lane(begin.lane).source).ending;
    if (ending == Ending::kRunning) note_match(begin, now, ", which is still open");
  };
  std::set<uint64_t> slices;
  judge_.for_each_open([&](const Event& begin, uint64_t number) {
    if (!fired_slices_.contains(number)) {
      if (!is_overdue(begin, now)) return;
      fire(begin);
    }
    slices.insert(number);
  });
  fired_slices_ = std::move(slices);
  std::set<SliceKey> spans;
  const auto look_at = [&](const Event& begin, Nanos until) {
    const SliceKey key{begin.time, begin.lane, begin.tid};
    if (!fired_spans_.contains(key)) {
      if (!is_overdue(begin, until)) return;
      fire(begin);
    }
    spans.insert(key);
  };
  if (slices_ != nullptr)
    slices_->for_each_open_span(
        [&](const Event& begin) { look_at(waits_ != nullptr ? waits_->renumbered(begin) : begin, now); });
  if (waits_ != nullptr)
    waits_->for_each_open(
        [&](const Event& wait) { look_at(wait, wait.time + wait.duration() - kTimeToEnd); });
  fired_spans_ = std::move(spans);
}

std::optional<Trigger::Match> Trigger::take_if_due(Nanos horizon) {
  if (horizon > -kNever && horizon >= next_search_) {
    next_search_ = horizon + kSearchPeriod;
    find_overdue(horizon - kTimeToEnd);
  }
  if (!match_ || horizon <= due_) return std::nullopt;
  return take_last();
}

std::optional<Trigger::Match> Trigger::take_last() { return std::exchange(match_, std::nullopt); }

}  // namespace hvtrace
