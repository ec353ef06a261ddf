#include "faults/plan.hpp"

#include <algorithm>
#include <array>
#include <random>

namespace hvtrace::test {
namespace {

// Each fault begins within this time. The longest last beyond the shortest --max-delay, so sources stall.
constexpr uint32_t kFaultWindowMs = 700;
constexpr uint32_t kLongestFaultMs = 600;

// The standard's distributions differ among libraries, and its engines do not.
class Dice {
 public:
  explicit Dice(uint32_t seed) : engine_(seed) {}

  uint32_t below(size_t limit) { return static_cast<uint32_t>(engine_() % limit); }
  bool one_in(uint32_t chances) { return below(chances) == 0; }
  Nanos time_below(uint32_t milliseconds) { return below(milliseconds) * 1ms; }
  template <class Choice>
  Choice one_of(std::initializer_list<Choice> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  std::mt19937 engine_;
};

void choose_options(Dice& dice, Plan& plan) {
  const auto add = [&](std::initializer_list<const char*> words) {
    plan.options.insert(plan.options.end(), words.begin(), words.end());
  };
  add({"--buffer", dice.one_of({"16KiB", "256KiB", "4MiB"})});
  add({"--max-delay", dice.one_of({"300ms", "300ms", "2s"})});
  if (dice.one_in(4)) add({"--late", "drop"});
  const uint32_t storage = dice.below(4);
  if (storage == 0) add({"--rotate", "200ms"});
  if (storage == 1) add({"--mode", "ring", "--size", dice.one_of({"64KiB", "16MiB"})});
}

void choose_programs(Dice& dice, Plan& plan) {
  for (size_t index = 0, count = 2 + dice.below(3); index < count; ++index) {
    // Each machine has one from the start.
    ProgramPlan program{.in_guest = index < 2 ? index == 1 : dice.one_in(2)};
    program.burst = dice.one_of({1, 10, 400});
    program.padding = dice.one_in(6) ? 3000 : 0;
    program.comes_late = index >= 2 && dice.one_in(2);
    plan.programs.push_back(program);
    if (program.comes_late)
      plan.steps.push_back({dice.time_below(kFaultWindowMs), Deed::kStart, Party::kProgram, index});
    if (dice.one_in(3))
      plan.steps.push_back({dice.time_below(2 * kFaultWindowMs), Deed::kEnd, Party::kProgram, index});
  }
}

void add_fault(Dice& dice, Plan& plan) {
  Party party =
      dice.one_of({Party::kService, Party::kKeeper, Party::kAgent, Party::kProgram, Party::kProgram});
  if (party == Party::kService && plan.setup == Setup::kStandalone) party = Party::kKeeper;
  const size_t program = dice.below(plan.programs.size());
  const Nanos begin = dice.time_below(kFaultWindowMs);
  const Nanos end = begin + dice.time_below(kLongestFaultMs);
  const auto add = [&](Nanos time, Deed deed) { plan.steps.push_back({time, deed, party, program}); };
  const bool can_stay_stopped = party == Party::kProgram || party == Party::kAgent;

  // Programs are killed more often than the others, whose death leaves less to check.
  switch (dice.below(party == Party::kProgram ? 5 : 4)) {
    case 0:
      add(begin, Deed::kStop);
      if (!can_stay_stopped || !dice.one_in(4)) add(end, Deed::kContinue);
      break;
    case 1:
      add(begin, Deed::kStarve);
      add(end, Deed::kFeed);
      break;
    case 2:
      // It runs for 1 ms in every 30.
      for (Nanos time = begin; time <= end; time += 30ms) {
        add(time, Deed::kStop);
        add(time + 29ms, Deed::kContinue);
      }
      break;
    default:
      add(end, Deed::kKill);
      if (party == Party::kAgent && dice.one_in(2)) add(end + dice.time_below(100), Deed::kStart);
  }
}

}  // namespace

Plan plan_for(uint32_t seed) {
  Dice dice(seed);
  Plan plan{dice.one_of({Setup::kSession, Setup::kSession, Setup::kClient, Setup::kStandalone})};
  choose_options(dice, plan);
  choose_programs(dice, plan);
  for (uint32_t faults = 1 + dice.below(5); faults > 0; --faults) add_fault(dice, plan);
  if (plan.setup == Setup::kSession && dice.one_in(2))
    plan.steps.push_back({dice.time_below(2 * kFaultWindowMs), Deed::kSnapshot, Party::kKeeper});
  std::stable_sort(plan.steps.begin(), plan.steps.end(), [](auto& a, auto& b) { return a.time < b.time; });
  return plan;
}

bool Plan::has(Deed deed, Party party) const {
  return std::any_of(steps.begin(), steps.end(),
                     [&](const Step& step) { return step.deed == deed && step.party == party; });
}

bool Plan::leaves_agent_stopped() const {
  bool stopped = false;
  for (const Step& step : steps) {
    if (step.party == Party::kAgent && (step.deed == Deed::kStop || step.deed == Deed::kContinue))
      stopped = step.deed == Deed::kStop;
  }
  return stopped;
}

std::string Plan::describe() const {
  constexpr std::array kSetups{"start", "record", "record --standalone"};
  constexpr std::array kParties{"service", "keeper", "agent", "program "};
  constexpr std::array kDeeds{"kill", "stop", "continue", "starve", "feed", "start", "end", "snapshot"};
  std::string text = kSetups.at(raw(setup));
  for (const std::string& option : options) text += " " + option;
  for (size_t index = 0; const ProgramPlan& program : programs) {
    text += "\nprogram " + std::to_string(index++) + (program.in_guest ? " in the guest" : " on the host") +
            ": bursts of " + std::to_string(program.burst) + ", padding " + std::to_string(program.padding);
  }
  text += "\nsteps, in ms:";
  for (const Step& step : steps) {
    text += " " + std::to_string(step.time / 1ms) + " " + kDeeds.at(raw(step.deed)) + " " +
            kParties.at(raw(step.party)) +
            (step.party == Party::kProgram ? std::to_string(step.program) : "") + ",";
  }
  return text + "\n";
}

}  // namespace hvtrace::test
