#include "why/explain.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "why/starvation.hpp"
#include "why/verdict.hpp"

namespace hvtrace::why {
namespace {

// For all paths of one answer together.
constexpr size_t kMostSteps = 25'000;
// A slice stands out beside another if it takes this many times as long.
constexpr int kOutlierFactor = 2;
// Of the slowest, those with less than this part of the worst one's excess are noise beside it.
constexpr int kLeastPartOfWorst = 4;
// A VM that loses less than this part of its time to the host has no complaint.
constexpr int kLeastPartLost = 20;
// Since a baseline, less growth than this is within the spread of two good traces.
constexpr double kMedianGrowth = 1.1;
constexpr double kTailGrowth = 1.5;

Nanos percentile_of(const Distribution& durations, double percent) {
  return Nanos{static_cast<int64_t>(durations.percentile(percent))};
}

bool grew_by(Nanos now, Nanos before, double factor) {
  return static_cast<double>(now.count()) > factor * static_cast<double>(before.count());
}

// Of those in the list that have the name and the machine of `like`.
Mean mean_of_alike(const std::vector<Walked>& list, const Subject& like) {
  Mean mean;
  for (const Walked& walked : list) {
    if (walked.subject.name == like.name && walked.subject.at.machine == like.at.machine)
      mean.add(walked.account);
  }
  return mean;
}

// One trace's subjects, walked.
struct Case {
  Case(const Trace& trace, const Question& question, const Survey& its_survey, size_t most_steps)
      : survey(its_survey),
        choice(choose_subjects(survey, question)),
        slowest(to_be_walked(choice.slowest, most_steps / std::max<size_t>(choice.slowest.size(), 5))),
        typical(to_be_walked(choice.typical, 0)) {
    walk_lists(trace, survey.overview(), {&slowest, &typical});
    if (choice.of == Choice::Of::kVcpus) keep_worst_vm();
  }

  // Of the typical ones that have the slowest slice's name.
  Mean usual() const { return slowest.empty() ? Mean() : mean_of_alike(typical, slowest.front().subject); }

  Mean slowest_few(size_t most = SIZE_MAX) const {
    Mean mean;
    for (size_t i = 0; i < std::min(most, slowest.size()); ++i) mean.add(slowest[i].account);
    return mean;
  }

  // Those of the slowest that stand out beside others, each less one of those. Empty if none does.
  Mean outliers(const std::vector<Walked>& others) const {
    Mean mean;
    std::optional<Nanos> worst;
    for (const Walked& walked : slowest) {
      const Mean other = mean_of_alike(others, walked.subject);
      const Nanos excess = walked.subject.at.duration - other.total();
      if (other.count() == 0 || walked.subject.at.duration < kOutlierFactor * other.total() ||
          excess < worst.value_or(0ns) / kLeastPartOfWorst) {
        continue;
      }
      worst = std::max(worst.value_or(0ns), excess);
      mean.add(walked.account);
      mean.allow_for(other);
    }
    return mean;
  }

  // Of the slowest, the one that lost most to this cause.
  const Walked& worst_for(const Cause& cause) const {
    return *std::ranges::max_element(slowest, {}, [&](const Walked& walked) {
      Nanos lost{};
      for (const auto& [key, tally] : walked.account.tallies())
        lost += key.kind == cause.kind && cause.culprit.starts_with(key.group) ? tally.time : 0ns;
      return lost;
    });
  }

  static Nanos lost_by(const Walked& vcpu) {
    const KindTimes& times = vcpu.account.by_kind();
    Nanos lost = vcpu.subject.at.duration;
    for (const Kind kind : {Kind::kRunning, Kind::kTimer})
      lost -= times.own.at(raw(kind)) + times.others.at(raw(kind));
    return lost;
  }

  void keep_worst_vm() {
    std::stable_sort(slowest.begin(), slowest.end(),
                     [](auto& a, auto& b) { return lost_by(a) > lost_by(b); });
    const MachineId worst = slowest.front().subject.at.machine;
    std::erase_if(slowest, [&](const Walked& walked) { return walked.subject.at.machine != worst; });
  }

  const Distribution& durations() const {
    return choice.groups.size() == 1 ? choice.groups.front()->durations : survey.census().durations();
  }

  const Survey& survey;
  Choice choice;
  std::vector<Walked> slowest;
  std::vector<Walked> typical;
};

std::string subject_of(const Case& found) {
  if (found.slowest.empty()) return "";
  const Subject& first = found.slowest.front().subject;
  const std::string& machine = found.survey.catalog().machine(first.at.machine).name;
  if (found.choice.of == Choice::Of::kVcpus) return "the vCPUs of " + machine;
  return first.name + " on " + machine + (found.choice.groups.size() > 1 ? ", and others" : "");
}

void add_statistics(const Case& found, Explanation& answer) {
  if (found.choice.of != Choice::Of::kSlices) {
    answer.slices = found.slowest.size();
    answer.p50 = answer.p99 = found.slowest_few().total();
    return;
  }
  for (const SliceGroup* group : found.choice.groups) answer.slices += group->count;
  answer.p50 = percentile_of(found.durations(), 50);
  answer.p99 = percentile_of(found.durations(), 99);
  const Census& census = found.survey.census();
  answer.bucket_width = census.bucket_width();
  for (size_t i = 0; i < found.choice.groups.front()->buckets.size(); ++i) {
    SliceGroup::Bucket sum;
    for (const SliceGroup* group : found.choice.groups) {
      const SliceGroup::Bucket& own = group->buckets[i];
      sum = {sum.count + own.count, sum.total + own.total, std::max(sum.longest, own.longest)};
    }
    if (sum.count == 0) continue;
    const Nanos mean{static_cast<int64_t>(sum.total / static_cast<double>(sum.count))};
    answer.latency.push_back({census.bucket_start(i), sum.count, mean, sum.longest});
  }
}

// Compares typical slices if they have changed, and else the slowest. Empty if neither is slower.
Mean beyond_baseline(const Case& found, size_t outliers, const Question& question, Explanation& answer) {
  Question same = question;
  if (found.choice.of == Choice::Of::kSlices && same.patterns.empty())
    same.patterns = {found.choice.groups.front()->name};
  same.window = {};
  std::optional<Survey> survey;
  std::optional<Case> good;
  try {
    good.emplace(*question.baseline, same, survey.emplace(*question.baseline, same), 0);
  } catch (const Error& error) {
    throw Error(std::string("in the baseline, ") + error.what());
  }
  if (good->choice.of != found.choice.of || found.slowest.empty())
    throw Error("the two traces have nothing to compare; record both in the same way");
  Explanation before;
  add_statistics(*good, before);
  answer.baseline_p50 = before.p50;
  answer.baseline_p99 = before.p99;

  const bool of_slices = found.choice.of == Choice::Of::kSlices;
  // One slice in a hundred is at p99, and half are at the median or above it.
  const bool all_are_slower = !found.typical.empty() && !good->typical.empty() &&
                              grew_by(answer.p50, before.p50, kMedianGrowth) &&
                              (answer.p50 - before.p50) * 50 > answer.p99 - before.p99;
  const std::span<const Walked> compared =
      all_are_slower ? found.typical
                     : std::span(found.slowest).first(outliers > 0 ? outliers : found.slowest.size());
  const Mean then = all_are_slower ? good->usual() : good->slowest_few(compared.size());
  Mean now;
  for (const Walked& walked : compared) {
    now.add(walked.account);
    // A thread's or a VM's window has no length of its own, so the baseline's is scaled to it.
    now.allow_for(then, of_slices ? 1 : 1.0 * walked.subject.at.duration / std::max(then.total(), 1ns));
  }
  answer.ranked = all_are_slower ? 0 : now.count();
  return !of_slices || grew_by(now.total(), then.total(), all_are_slower ? 1 : kTailGrowth) ? now : Mean();
}

// Trouble that lasts for most of a trace has slowed the typical slices too. Only the quick ones then show
// what the work itself costs.
Mean beyond_quick(const Trace& trace, const Case& found) {
  std::vector<Walked> quick = to_be_walked(found.choice.quick, 0);
  walk_lists(trace, found.survey.overview(), {&quick});
  return found.outliers(quick);
}

// Sets the answer's `ranking` and `ranked`.
Mean rank(const Trace& trace, const Question& question, const Case& found, Explanation& answer) {
  Mean ranked = found.outliers(found.typical);
  if (question.baseline != nullptr) {
    answer.ranking = Ranking::kBeyondBaseline;
    return beyond_baseline(found, ranked.count(), question, answer);
  }
  answer.ranking = Ranking::kBeyondTypical;
  if (ranked.count() == 0) {
    answer.ranking = Ranking::kBeyondQuick;
    ranked = beyond_quick(trace, found);
  }
  if (ranked.count() == 0) {
    answer.ranking = Ranking::kTotal;
    ranked = found.slowest_few();
  }
  answer.ranked = ranked.count();
  return ranked;
}

std::vector<Cause> causes_in(const std::vector<Mean::Ranked>& ranked) {
  std::vector<Cause> causes;
  causes.reserve(ranked.size());
  for (const Mean::Ranked& one : ranked) causes.push_back(one.cause);
  return causes;
}

void add_slowest(Case& found, size_t most, Explanation& answer) {
  StackTimes stacks;
  for (Walked& walked : std::span(found.slowest).first(std::min(most, found.slowest.size()))) {
    const Subject& subject = walked.subject;
    std::vector<Step> path = walked.account.take_path();
    // A vCPU is known by its host thread.
    const NamedThread thread = !subject.vcpu || path.empty() ? walked.thread
                               : path.front().depth == 0     ? path.front().thread
                                                             : path.front().via.front();
    answer.slowest.push_back({subject.name, thread, subject.at.start, subject.at.duration, subject.open,
                              subject.arguments, std::move(path)});
    for (const auto& [frames, time] : walked.account.stacks()) stacks[frames] += time;
  }
  for (const auto& [frames, time] : stacks) answer.stacks.push_back({frames, time});
}

}  // namespace

Explanation explain(const Trace& trace, const Question& question) {
  return explain(trace, question, Survey(trace, question));
}

Explanation explain(const Trace& trace, const Question& question, const Survey& survey) {
  Case found(trace, question, survey, kMostSteps);
  const TraceInfo& info = trace.catalog.trace();
  Explanation answer{.subject = subject_of(found),
                     .trace_start = info.start,
                     .wall_clock_at_start = info.wall_clock_at_start,
                     .from = std::max(question.window.from, info.start),
                     .to = std::min(question.window.to, trace.end)};
  add_statistics(found, answer);

  Mean ranked = rank(trace, question, found, answer);
  const bool of_vm = found.choice.of == Choice::Of::kVcpus;
  if (of_vm) ranked.leave_out({Kind::kRunning, Kind::kTimer});
  std::vector<Mean::Ranked> causes = ranked.causes();
  const std::vector<Mean::Ranked> typical =
      (found.typical.empty() ? found.slowest_few() : found.usual()).causes();

  if (of_vm && Case::lost_by(found.slowest.front()) < answer.p50 / kLeastPartLost) {
    causes.clear();
    answer.verdict =
        fmt::format("The host is not the cause: no vCPU lost {}% of its time to it.", 100 / kLeastPartLost);
  } else if (!causes.empty() && found.slowest.front().subject.is_idle_gap) {
    const Cause& first = causes.front().cause;
    answer.verdict = fmt::format("{}: {}.", first.kind == Kind::kUnknown ? "Unknown" : "A starved device",
                                 starvation_clause(survey.catalog(), found.worst_for(first), first));
  } else if (!causes.empty()) {
    answer.verdict = verdict_on(causes, found.typical.empty() ? std::vector<Mean::Ranked>() : typical);
  } else {
    answer.verdict = found.slowest.empty() ? "Unknown: the trace has no slices and no vCPUs to explain."
                     : question.baseline != nullptr ? "Nothing is much slower than in the baseline."
                                                    : "Nothing is slow: the slices took no time.";
  }
  answer.causes = causes_in(causes);
  answer.typical = causes_in(typical);
  add_slowest(found, question.slowest, answer);
  answer.devices = explain_devices(trace, survey, question.gaps_of_device);
  answer.caveats = caveats_of(found.survey, found.choice, found.slowest, causes);
  return answer;
}

std::vector<KindTimes> time_by_kind(const Trace& trace, const Survey& survey,
                                    std::span<const SliceAt> slices) {
  std::vector<Walked> walked;
  walked.reserve(slices.size());
  for (const SliceAt& slice : slices) walked.push_back({{slice}, Account(0)});
  walk_lists(trace, survey.overview(), {&walked});
  std::vector<KindTimes> times;
  times.reserve(walked.size());
  for (const Walked& one : walked) times.push_back(one.account.by_kind());
  return times;
}

}  // namespace hvtrace::why
