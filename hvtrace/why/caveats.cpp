#include <fmt/core.h>

#include <set>

#include "base/text.hpp"
#include "record/refusals.hpp"
#include "why/verdict.hpp"

namespace hvtrace::why {
namespace {

// A cause below this share is not worth a word of advice.
constexpr double kNotableShare = 0.2;
constexpr Nanos kNotableSilence = 500ms;

class Caveats {
 public:
  Caveats(const Survey& survey, const Choice& choice, std::span<const Walked> slowest,
          std::span<const Mean::Ranked> causes)
      : survey_(survey), catalog_(survey.catalog()), choice_(choice), slowest_(slowest), causes_(causes) {
    for (const MachineInfo& machine : catalog_.machines()) {
      const auto is_on_it = [&](const Walked& walked) { return walked.subject.at.machine == machine.id; };
      const auto blames_it = [&](const Mean::Ranked& one) { return one.cause.machine == machine.name; };
      if (machine.id == kHostMachine || std::any_of(slowest.begin(), slowest.end(), is_on_it) ||
          std::any_of(causes.begin(), causes.end(), blames_it)) {
        involved_.insert(machine.id);
      }
    }
  }

  std::vector<std::string> list() {
    for (const MachineId machine : involved_) add_losses(machine);
    add_bound();
    for (const MachineId machine : involved_) add_early_end(machine);
    for (const MachineId machine : involved_) add_missing_events(machine);
    for (const MachineId machine : involved_) add_pauses(machine);
    for (const MachineId machine : involved_) add_other_host(machine);
    add_doubts();
    add_options();
    return std::move(sentences_);
  }

 private:
  template <class... Values>
  void say(fmt::format_string<Values...> format, Values&&... values) {
    sentences_.push_back(fmt::format(format, std::forward<Values>(values)...));
  }

  const Coverage& coverage(MachineId machine) const { return survey_.overview().machine(machine); }
  const std::string& name_of(MachineId machine) const { return catalog_.machine(machine).name; }
  bool has_vcpus(MachineId machine) const {
    return std::any_of(catalog_.vcpus().begin(), catalog_.vcpus().end(),
                       [&](auto& info) { return info.machine == machine; });
  }
  const Mean::Ranked* notable(Kind kind) const {
    const auto found = std::find_if(causes_.begin(), causes_.end(), [&](const Mean::Ranked& one) {
      return one.cause.kind == kind && one.cause.share >= kNotableShare;
    });
    return found == causes_.end() ? nullptr : &*found;
  }

  void add_losses(MachineId machine) {
    uint64_t lost = 0;
    uint64_t filtered = 0;
    std::set<const Refusal*> refusals;
    for (const SourceInfo& source : catalog_.sources()) {
      if (source.machine != machine) continue;
      if (const Refusal* refusal = refusal_of(source); refusal != nullptr && refusals.insert(refusal).second)
        say("Programs of {} were turned away, so their slices are missing: {}.", name_of(machine),
            refusal->explanation);
      const Ledger& ledger = catalog_.status(source.id).ledger;
      lost += ledger.lost + ledger.dropped_late + ledger.malformed;
      // A few are the halves of slices that began before the recording.
      if (source.role == SourceRole::kKernel && ledger.filtered > ledger.written / 10)
        filtered += ledger.filtered;
    }
    if (lost > 0)
      say("{} records of {} were lost, and nobody is blamed for those times. Raise --buffer.",
          format_count(lost), name_of(machine));
    if (filtered > 0)
      say("{} of the kernel records of {} were filtered out. Record with no --where.", format_count(filtered),
          name_of(machine));
  }

  void add_bound() {
    const auto is_blurred = [&](const Walked& walked) {
      return has_vcpus(walked.subject.at.machine) && walked.subject.bound > walked.subject.at.duration / 20;
    };
    const auto blurred = std::find_if(slowest_.begin(), slowest_.end(), is_blurred);
    if (blurred == slowest_.end()) return;
    say("In a slice of {}, the clock of {} is known to within {}, which blurs what it waited for on the "
        "host. "
        "--sync precise narrows that.",
        format_duration(blurred->subject.at.duration), name_of(blurred->subject.at.machine),
        format_duration(blurred->subject.bound));
  }

  void add_early_end(MachineId machine) {
    const Nanos missing = coverage(kHostMachine).recorded.end - coverage(machine).recorded.end;
    const auto has_vanished = [&](const SourceInfo& source) {
      return source.machine == machine && catalog_.status(source.id).ending == Ending::kVanished;
    };
    if (coverage(machine).evidence == 0 || missing < kNotableSilence ||
        std::none_of(catalog_.sources().begin(), catalog_.sources().end(), has_vanished))
      return;
    say("The agent of {} stopped answering, and its last {} are missing. --from {} explains that time from "
        "the host's side.",
        name_of(machine), format_duration(missing),
        fmt::format("{}ms", (coverage(machine).recorded.end - catalog_.trace().start) / 1ms + 1));
  }

  void add_missing_events(MachineId machine) {
    const Coverage& has = coverage(machine);
    const std::string& name = name_of(machine);
    if (machine == kHostMachine && !has.has(kSwitches)) {
      say("The host's scheduler was not recorded, so no thread of the host can be named. Record as root, "
          "with the default events.");
    } else if (has.evidence == 0) {
      say("{} sent no events, so it is seen only from the host. Start its agent, or give --install-agent.",
          name);
    } else if (!has.has(kSwitches) || !has.has(kWakings) || !has.has(kInterrupts)) {
      say("The {} of {} were not recorded. Add -e default.",
          !has.has(kSwitches)  ? "switches"
          : !has.has(kWakings) ? "wake-ups"
                               : "interrupts",
          name);
    } else if (!has.has(kWakeContexts)) {
      say("The wake-ups of {} do not say whether they came in an interrupt, as in traces of release 1.0, so "
          "some sleeps stay unknown.",
          name);
    }
    if (machine != kHostMachine && !has_vcpus(machine)) {
      say("The host threads of {} are not known, so time that its host took from it may pass for its own.",
          name);
    }
  }

  void add_other_host(MachineId machine) {
    const auto elsewhere = std::ranges::find_if(catalog_.vcpus(), [&](const VcpuInfo& vcpu) {
      return vcpu.machine == machine && vcpu.host != kHostMachine;
    });
    if (elsewhere == catalog_.vcpus().end()) return;
    say("{} also ran on {}, and only the threads of {} are followed. For that time, ask the other host's own "
        "trace.",
        name_of(machine), name_of(elsewhere->host), name_of(kHostMachine));
  }

  void add_pauses(MachineId machine) {
    Nanos paused{};
    for (const Period& pause : survey_.overview().facts().vm(machine).pauses) {
      paused += std::max(0ns, length_of(overlap(pause, coverage(kHostMachine).recorded)));
    }
    const auto has_broken = [&](const SourceInfo& source) {
      return source.machine == machine && source.role != SourceRole::kDevice &&
             catalog_.status(source.id).clock_breaks > 0;
    };
    if (paused > 0ns) {
      say("{} was paused for {}. Its records near a pause have wide bounds.", name_of(machine),
          format_duration(paused));
    } else if (std::any_of(catalog_.sources().begin(), catalog_.sources().end(), has_broken)) {
      say("The clock of {} stood still or jumped, as in a pause or a suspend, and that time may be put down "
          "to something else. "
          "Pauses are known through libvirt or QMP.",
          name_of(machine));
    }
  }

  void add_doubts() {
    const auto open =
        std::count_if(slowest_.begin(), slowest_.end(), [](auto& walked) { return walked.subject.open; });
    const uint64_t missed = survey_.census().missed_ends();
    if (open > 0) {
      say("{} of the slowest had not ended when the trace did. {}", open,
          missed > 0 ? "They may have missed their ends too." : "Record for longer.");
    }
    if (missed > 0) {
      say("{} of the slices never came to an end, as when a request fails. Those are left out. --slice takes "
          "a list of ends.",
          format_count(missed));
    }
    const auto read = std::find_if(slowest_.begin(), slowest_.end(),
                                   [](auto& walked) { return !walked.account.read_under_reclaim().empty(); });
    if (read != slowest_.end() && notable(Kind::kDisk) != nullptr) {
      say("Memory on {} was short meanwhile, so the reads may be of pages that reclaim had dropped.",
          read->account.read_under_reclaim());
    }
    if (!causes_.empty() && causes_.front().cause.inferred) {
      say("No event ties the steps to the first cause together: it is inferred from times and wake-ups{}.",
          causes_.front().ambiguous ? ", with several requests in flight" : "");
    }
    if (std::any_of(slowest_.begin(), slowest_.end(),
                    [](auto& walked) { return walked.account.shortened(); })) {
      say("Paths were too long to list, so their shortest steps are joined to others. The causes are exact.");
    }
    if (const uint64_t slices = survey_.census().turned_away(); slices > 0)
      say("{}.", turned_away_note(slices));
    if (survey_.census().overflowed())
      say("Only the first {} names of slices were counted. Choose one with --of.", Census::kMostGroups);
    if (survey_.overview().facts().overflowed())
      say("The trace has too many samples of quotas and limits, and the later ones were left out. Cut it "
          "with `hvtrace export --from`.");
  }

  void add_options() {
    if (choice_.of == Choice::Of::kVcpus || choice_.of == Choice::Of::kNothing) {
      say("There are no slices here. --slice at recording, or --thread now, would explain single requests.");
      return;
    }
    if (const Mean::Ranked* running = notable(Kind::kRunning);
        running != nullptr && running->cause.functions.empty()) {
      say("--profile would name the functions that ran.");
    }
    if (const Mean::Ranked* timer = notable(Kind::kTimer);
        timer != nullptr && timer->cause.functions.empty()) {
      say("--stack sched:sched_switch would show where the thread slept.");
    }
    if (notable(Kind::kDisk) != nullptr &&
        !coverage(slowest_.front().subject.at.machine).has(kBlockRequests)) {
      say("Block requests, which are in the default set, would name the disk and who else used it.");
    }
    if (notable(Kind::kNetwork) != nullptr)
      say("If the peer is a VM on this host, record it too, with its agent.");
  }

  const Survey& survey_;
  const Catalog& catalog_;
  const Choice& choice_;
  std::span<const Walked> slowest_;
  std::span<const Mean::Ranked> causes_;
  std::set<MachineId> involved_;
  std::vector<std::string> sentences_;
};

}  // namespace

std::vector<std::string> caveats_of(const Survey& survey, const Choice& choice,
                                    std::span<const Walked> slowest, std::span<const Mean::Ranked> causes) {
  return Caveats(survey, choice, slowest, causes).list();
}

}  // namespace hvtrace::why
