#include "vm/attachments.hpp"

#include <algorithm>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "vm/hypervisor_process.hpp"

namespace hvtrace {
namespace {

constexpr Nanos kAgentPatience = 5s;
constexpr Nanos kRetryTime = 50ms;
// An agent that is there answers sooner than this, even on a port that has only just been plugged in.
constexpr Nanos kInstallAfter = 1500ms;
// A guest that starts during the recording needs a while before qemu-guest-agent runs.
constexpr Nanos kInstallAgainAfter = 5s;
// For vCPUs that are added, and for threads that had not started yet.
constexpr Nanos kInspectPeriod = 1s;
// An inspection reads a few hundred files of /proc, so many VMs take turns.
constexpr size_t kInspectedInAPeriod = 8;

// What /proc and debugfs tell of a hypervisor's process.
struct ProcessFacts {
  std::optional<Nanos> started;  // Nothing if it has ended.
  std::vector<std::string> debug_folders;
  std::vector<Tid> vcpu_threads;
  bool uses_kvm;
};

ProcessFacts read_facts(Pid process) {
  return {start_time_of(process), find_vcpu_debug_folders(process), find_vcpu_threads(process),
          uses_kvm(process)};
}

}  // namespace

VmAttachments::VmAttachments(EventLoop& loop, bool install_agent)
    : loop_(loop),
      install_agent_(install_agent),
      finder_(loop,
              [this](Vm& vm) {
                try {
                  if (merger_ != nullptr && add(vm))
                    inform(vm.name() + " has started, and joins the recording");
                } catch (const UsageError& error) {
                  warn(error.what());
                }
              }),
      proc_reader_(loop) {}

bool VmAttachments::add(Vm& vm) {
  if (is_taken_(vm.name())) return false;
  std::list<Attachment> added;
  Attachment& attachment = added.emplace_back(Attachment{.vm = vm, .silent_since = absolute_now()});
  attachment.guest = &merger_->add_guest(vm.name(), [this, &attachment] { return dial(attachment); });
  attachments_.splice(attachments_.end(), added);
  attachment.turn = raw(attachment.guest->machine());
  attachment.guest->clock_facts().read_rules = [&attachment] {
    return read_tsc_rules(attachment.debug_folders);
  };
  vm.on_lifecycle = [this, &attachment](Lifecycle event, Nanos time) {
    on_lifecycle(attachment, event, time);
  };
  attachment.inspecting = loop_.spawn(inspect(attachment));
  return true;
}

// The link gets its stream only after an inspection, because the first clock samples need the facts.
Task<Fd> VmAttachments::dial(Attachment& attachment) {
  Fd stream = co_await attachment.vm.dial();
  co_await inspect(attachment);
  co_return stream;
}

Task<> VmAttachments::inspect(Attachment& attachment) {
  if (attachment.process == kNoPid || !start_time_of(attachment.process))
    attachment.process = co_await attachment.vm.process();
  const Pid process = attachment.process;
  if (process == kNoPid) co_return;
  ProcessFacts facts = co_await proc_reader_.run([process] { return read_facts(process); });
  // The VM may have been started again meanwhile.
  if (process != attachment.process) co_return;
  attachment.debug_folders = std::move(facts.debug_folders);
  if (facts.vcpu_threads.empty()) facts.vcpu_threads = attachment.vm.known_vcpus();
  if (facts.vcpu_threads.empty()) co_return;
  // Only now is it sure that the process is the hypervisor, and no relay in front of it.
  attachment.guest->clock_facts().process_started = facts.started;
  uint32_t index = 0;
  for (const Tid thread : facts.vcpu_threads)
    merger_->map_vcpu(*attachment.guest, index++, thread, !facts.uses_kvm);
}

// A restored guest either runs already, or is paused until a later event.
Task<> VmAttachments::follow_restart(Attachment& attachment) {
  const bool paused = co_await attachment.vm.paused();
  if (!paused) attachment.guest->resumed();
}

void VmAttachments::on_lifecycle(Attachment& attachment, Lifecycle event, Nanos time) {
  // This event is newer than any answer that is on its way.
  attachment.restarting = {};
  switch (event) {
    case Lifecycle::kStarted:
      attachment.process = kNoPid;
      attachment.inspecting = loop_.spawn(inspect(attachment));
      attachment.restarting = loop_.spawn(follow_restart(attachment));
      break;
    case Lifecycle::kPaused:
      attachment.guest->paused(time);
      break;
    case Lifecycle::kResumed:
      attachment.guest->resumed();
      break;
    case Lifecycle::kReset:
      attachment.guest->gone("it was reset");
      break;
    case Lifecycle::kEnded:
      attachment.guest->gone("its VM ended");
      break;
  }
}

Task<> VmAttachments::install(Attachment& attachment) {
  if (!std::exchange(attachment.warned_of_taint, true) && attachment.vm.worth_recording_alone()) {
    warn(attachment.vm.name() +
         ": installing the agent through qemu-guest-agent; libvirt marks the domain as tainted "
         "(custom-ga-command) until it is shut down");
  }
  attachment.install_failure.emplace();
  try {
    co_await attachment.vm.install_agent();
  } catch (const Error& error) {
    attachment.install_failure = error.what();
  }
}

void VmAttachments::install_if_silent(Attachment& attachment) {
  Guest& guest = *attachment.guest;
  if (attachment.installing.running() || guest.attached() || !guest.link().has_stream() ||
      guest.is_paused()) {
    attachment.silent_since = absolute_now();
  } else if (absolute_now() - attachment.silent_since > kInstallAgainAfter) {
    attachment.installing = loop_.spawn(install(attachment));
  }
}

void VmAttachments::check_all() {
  for (Attachment& attachment : attachments_) {
    if (attachment.guest->idle()) continue;
    const size_t turns = 1 + merger_->guests().size() / kInspectedInAPeriod;
    if (++attachment.turn % turns == 0 && !attachment.inspecting.running())
      attachment.inspecting = loop_.spawn(inspect(attachment));
    if (install_agent_ && attachment.vm.worth_recording_alone()) install_if_silent(attachment);
  }
}

void VmAttachments::join(Merger& merger, std::function<bool(const std::string&)> is_taken) {
  merger_ = &merger;
  is_taken_ = std::move(is_taken);
  for (const std::string& which : finder_.absent())
    warn("no VM that matches '" + which + "' is running; one joins when it starts");
  for (const auto& vm : finder_.vms()) add(*vm);
  timer_ = loop_.every(kInspectPeriod, [this] { check_all(); });
}

// Gives whether the agent has answered and its clock is known.
Task<bool> VmAttachments::await_agent(const Attachment& attachment, Nanos deadline) {
  Guest& guest = *attachment.guest;
  const auto synchronized = [&] { return guest.synchronized(); };
  // The link's problem may be from before the session asked for this guest, so it gets one more try.
  co_await loop_.until(synchronized, kRetryTime);
  co_await loop_.until([&] { return synchronized() || !guest.link().problem().empty(); },
                       std::max(0ns, deadline - absolute_now()));
  co_return synchronized();
}

Task<> VmAttachments::settle(Attachment& attachment, Nanos began) {
  const std::string& name = attachment.vm.name();
  Guest& guest = *attachment.guest;
  // A service has been greeting the agent all along, and that time counts.
  Nanos deadline = std::min(began, guest.link().heard()) + kAgentPatience;
  co_await loop_.until([&] { return !attachment.installing.running(); });
  if (const std::optional<std::string> failure = std::exchange(attachment.install_failure, std::nullopt)) {
    if (!failure->empty()) throw Error(name + ": " + *failure);
    guest.link().nudge();
    deadline = absolute_now() + kAgentPatience;
  }
  const bool paused = co_await attachment.vm.paused();
  if (paused) co_return warn(name + " is paused; it joins when it runs again");
  const bool answered = co_await await_agent(attachment, deadline);
  if (answered) co_return;
  if (guest.attached()) {
    throw Error(
        name +
        ": its agent answered, but its clock could not be measured; check that the guest is not stalled");
  }
  const std::string problem = attachment.vm.no_answer(guest.link());
  if (!attachment.vm.worth_recording_alone() || install_agent_) throw Error(problem);
  warn(problem + ". Until one does, only the host's view of it is recorded");
}

Task<> VmAttachments::await(Nanos began, bool strict) {
  std::vector<Attachment*> present;
  for (Attachment& attachment : attachments_) {
    if (!attachment.guest->idle() && !attachment.guest->recording()) present.push_back(&attachment);
  }
  for (Attachment* attachment : present) {
    co_await inspect(*attachment);
    if (!install_agent_) continue;
    const bool paused = co_await attachment->vm.paused();
    if (paused) continue;
    co_await await_agent(*attachment, began + kInstallAfter);
    if (!attachment->guest->attached() && !attachment->install_failure)
      attachment->installing = loop_.spawn(install(*attachment));
  }
  for (Attachment* attachment : present) {
    try {
      co_await settle(*attachment, began);
    } catch (const Error& error) {
      if (strict) throw;
      warn(error.what() + std::string(". It joins when its agent answers"));
    }
  }
}

void VmAttachments::leave() {
  for (const Attachment& attachment : attachments_) {
    attachment.vm.on_lifecycle = [](Lifecycle, Nanos) {};
    merger_->remove_guest(*attachment.guest);
  }
  attachments_.clear();
  timer_.reset();
  merger_ = nullptr;
}

bool VmAttachments::has(const std::string& name) const {
  const auto is_it = [&](const auto& vm) { return vm->name() == name; };
  return std::any_of(finder_.vms().begin(), finder_.vms().end(), is_it);
}

std::vector<std::string> VmAttachments::names() const {
  std::vector<std::string> all;
  for (const Attachment& attachment : attachments_) all.push_back(attachment.vm.name());
  return all;
}

}  // namespace hvtrace
