#include "why/account.hpp"

#include <algorithm>

namespace hvtrace::why {
namespace {

// A thread that is explained over a long window can meet any number of others. Further ones are not listed.
constexpr size_t kMostListed = 512;
constexpr size_t kMostStacks = 2048;

template <class Key>
void add_listed(std::map<Key, Nanos>& sums, const Key& key, Nanos time, size_t most = kMostListed) {
  if (sums.size() < most || sums.contains(key)) sums[key] += time;
}

bool continues(const Step& first, const Step& second) {
  return first.kind == second.kind && first.depth == second.depth && first.thread == second.thread &&
         first.culprit == second.culprit && first.action == second.action && first.via == second.via;
}

}  // namespace

void Tally::add(const Tally& other) {
  time += other.time;
  inferred += other.inferred;
  ambiguous += other.ambiguous;
  is_limit |= other.is_limit;
  for (const auto& [member, part] : other.members) members[member] += part;
  for (const auto& [detail, part] : other.details) details[detail] += part;
  for (const auto& [function, part] : other.functions) functions[function] += part;
  for (const auto& [thread, waited] : other.via) via[thread] = {via[thread].time + waited.time, waited.depth};
}

void Account::add(Step step, const Blame& blame, bool asleep) {
  (asleep ? by_kind_.others : by_kind_.own).at(raw(step.kind)) += step.duration;
  Tally& tally = tallies_[{blame.kind, blame.machine, blame.group}];
  tally.time += step.duration;
  tally.inferred += step.inferred ? step.duration : 0ns;
  tally.ambiguous += blame.ambiguous ? step.duration : 0ns;
  tally.is_limit |= blame.is_limit;
  add_listed(tally.members, blame.member, step.duration);
  add_listed(tally.details, blame.detail, step.duration);
  for (uint32_t depth = 1; depth <= step.depth; ++depth) {
    const NamedThread& thread = depth == step.depth ? step.thread : step.via[depth];
    const Tally::ThreadKey key{thread.machine, thread.tid, thread.pid, thread.name};
    if (tally.via.size() >= kMostListed && !tally.via.contains(key)) continue;
    tally.via[key] = {tally.via[key].time + step.duration, depth};
  }
  if (most_steps_ == 0) return;

  if (!steps_.empty() && steps_.back().start + steps_.back().duration == step.start &&
      continues(steps_.back(), step)) {
    steps_.back().duration += step.duration;
  } else {
    steps_.push_back(std::move(step));
  }
  if (steps_.size() > 2 * most_steps_) join_steps();
}

void Account::add_stack(const Blame& blame, const NamedThread& thread, const std::string& function,
                        std::span<const std::string> frames, Nanos time) {
  const auto tally = tallies_.find({blame.kind, blame.machine, blame.group});
  if (tally == tallies_.end()) return;
  add_listed(tally->second.functions, function, time);
  if (most_steps_ == 0) return;
  std::vector<std::string> stack{thread.machine, thread.name};
  stack.insert(stack.end(), frames.rbegin(), frames.rend());
  add_listed(stacks_, stack, time, kMostStacks);
}

// Of two steps that are joined, the longer says what happened.
void Account::join_steps() {
  std::sort(steps_.begin(), steps_.end(), [](const Step& a, const Step& b) { return a.start < b.start; });
  while (true) {
    std::vector<Step> joined;
    for (Step& step : steps_) {
      Step* last = joined.empty() ? nullptr : &joined.back();
      const bool meet = last != nullptr && last->start + last->duration == step.start;
      if (!meet || (!continues(*last, step) && std::max(last->duration, step.duration) >= shortest_)) {
        joined.push_back(std::move(step));
        continue;
      }
      const Nanos start = last->start;
      const Nanos duration = last->duration + step.duration;
      if (step.duration > last->duration) *last = std::move(step);
      last->start = start;
      last->duration = duration;
    }
    steps_ = std::move(joined);
    if (steps_.size() <= most_steps_ || shortest_ > kNever / 4) return;
    shortest_ = std::max<Nanos>(1us, 2 * shortest_);
  }
}

std::vector<Step> Account::take_path() {
  join_steps();
  return std::move(steps_);
}

}  // namespace hvtrace::why
