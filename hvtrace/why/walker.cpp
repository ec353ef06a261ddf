// The two ends of a walk: where it starts, and the steps that it leaves.
#include "why/walker.hpp"

#include <fmt/core.h>

namespace hvtrace::why {
namespace {

// Whether a CPU or the whole VM was withheld. That is a cause in its own right, inside any other work.
bool is_withholding(Kind kind) {
  return kind == Kind::kCpuWait || kind == Kind::kPreempted || kind == Kind::kQuota || kind == Kind::kPaused;
}

// The first two functions of a sleeper's stack that are not the scheduler's own.
std::string place_of_sleep(std::span<const std::string> frames) {
  auto frame = std::find_if(frames.begin(), frames.end(), [](const std::string& name) {
    return name.find("schedule") == std::string::npos && name.find("sched_switch") == std::string::npos;
  });
  if (frame == frames.end()) return frames.back();
  return frame + 1 == frames.end() ? *frame : *frame + " < " + frame[1];
}

}  // namespace

void Walker::walk(const Subject& subject, size_t index, Period period, Account& account) {
  account_ = &account;
  subject_ = index;
  subject_length_ = subject.at.duration;
  commands_.clear();
  if (subject.is_idle_gap) return starved(subject, period);
  const Chain chain{{subject.at.machine, subject.at.tid}};
  if (subject.vcpu) return vm_from_host(chain, {subject.at.machine, *subject.vcpu}, period);
  if (subject.disk) return single_request(chain, subject, period);
  const Catalog& catalog = timeline_.catalog;
  if (subject.lane && catalog.lane(*subject.lane).spec.kind == LaneKind::kQueue) {
    const std::string& device = catalog.source_of(*subject.lane).name;
    return emit_step(
        chain, period,
        {Kind::kDevice, culprits_.machine_name(subject.at.machine), subject.name, "", "ran on " + device},
        "runs on " + device);
  }
  // A lost end and a lost begin make one long slice of two.
  if (subject.lane && overview_.may_lack_slices(*subject.lane, subject.period())) {
    return unknown(chain, period,
                   fmt::format("records of {} were lost", culprits_.machine_name(subject.at.machine)));
  }
  thread(chain, period);
}

void Walker::unknown(const Chain& chain, Period period, std::string reason) {
  emit(chain, period, {.detail = std::move(reason)}, "is not seen");
}

void Walker::where_recorded(const Chain& chain, MachineId machine, Period period, const Fill& fill) {
  const Coverage& coverage = overview_.machine(machine);
  const auto in_gap = [&](Period part, const Gap& gap) {
    const std::string& name = culprits_.machine_name(machine);
    // With no scheduler events, a thread whose command is on a device is taken to wait for it.
    Chain unseen = chain;
    unseen.asleep |= !coverage.has(kSwitches) && chain.thread.machine == machine;
    unknown(unseen, part,
            gap.lost                  ? fmt::format("records of {} were lost", name)
            : coverage.has(kSwitches) ? fmt::format("{} was not being recorded at that time", name)
                                      : fmt::format("the trace has no scheduler events of {}", name));
  };
  overlay(period, coverage.gaps, in_gap, fill);
}

void Walker::unless_paused(const Chain& chain, MachineId machine, Period period, const Fill& fill) {
  const auto stands_still = [&](Period part) {
    const std::string& name = culprits_.machine_name(machine);
    emit(chain, part, {Kind::kPaused, name, "VM " + name, "", "was paused"}, "stands still with its VM");
  };
  // Markers place a pause only roughly, and a VM whose first vCPU runs is not paused.
  const auto in_pause = [&](Period part, const Period& /*pause*/) {
    const VcpuInfo* first = culprits_.vcpu(machine, 0, part.start);
    const auto by_state = [&](Period piece, const Stretch& stretch) {
      stretch.state == ThreadState::kOnCpu ? fill(piece) : stands_still(piece);
    };
    overlay(part, timeline_.thread({kHostMachine, first != nullptr ? first->thread : kNoTid}).stretches,
            by_state, stands_still);
  };
  overlay(period, overview_.facts().vm(machine).pauses, in_pause, fill);
}

void Walker::emit(const Chain& chain, Period period, const Blame& blame, const std::string& action) {
  const Blame& chosen = chain.within != nullptr && !is_withholding(blame.kind) ? *chain.within : blame;
  const auto as_it_is = [&](Period part) { emit_step(chain, part, chosen, action); };
  const bool may_be_device =
      chosen.kind == Kind::kRunning || chosen.kind == Kind::kTimer || chosen.kind == Kind::kNetwork ||
      chosen.kind == Kind::kDevice || chosen.kind == Kind::kUnknown ||
      (chosen.kind == Kind::kCpuWait && chosen.group == culprits_.program(chain.thread));
  if (timeline_.commands.empty() || !may_be_device) return as_it_is(period);
  unless_on_device(chain, period, as_it_is);
}

void Walker::emit_step(const Chain& chain, Period period, const Blame& blame, const std::string& action) {
  Step step{period.start,  length_of(period),          chain.depth, culprits_.named(chain.thread),
            blame.kind,    blame.group + blame.member, action,      std::vector<NamedThread>(chain.depth),
            chain.inferred};
  for (const Chain* link = chain.waiter; link != nullptr; link = link->waiter) {
    step.via[link->depth] = culprits_.named(link->thread);
  }
  account_->add(std::move(step), blame, chain.asleep);

  const std::span<const std::string> frames = timeline_.frames(chain.frames);
  if (frames.empty() || blame.kind == Kind::kRunning || is_withholding(blame.kind)) return;
  const Chain* sleeper = &chain;
  while (sleeper->waiter != nullptr && sleeper->waiter->frames == chain.frames) sleeper = sleeper->waiter;
  account_->add_stack(blame, culprits_.named(sleeper->thread), place_of_sleep(frames), frames,
                      length_of(period));
}

// For all of a thread's time on its CPU. Its steps would not do: a guest's sample comes with a timer's
// interrupt, and so lies just where the hypervisor has a step.
void Walker::add_samples(const Chain& chain, Period period, const Blame& blame) {
  const std::vector<Sample>& samples = timeline_.thread(chain.thread).samples;
  auto sample = std::partition_point(samples.begin(), samples.end(),
                                     [&](const Sample& one) { return one.time < period.start; });
  for (; sample != samples.end() && sample->time < period.end; ++sample) {
    const std::span<const std::string> frames = timeline_.frames(sample->frames);
    if (frames.empty()) continue;
    account_->add_stack(chain.within != nullptr ? *chain.within : blame, culprits_.named(chain.thread),
                        frames.front(), frames, sample->period);
  }
}

}  // namespace hvtrace::why
