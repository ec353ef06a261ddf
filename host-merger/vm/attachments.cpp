#include "vm/attachments.hpp"

#include <algorithm>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "vm/hypervisor_process.hpp"

namespace hvtrace {
namespace {

constexpr Nanos kAgentPatience = 5s;
// An agent that is there answers sooner than this, even on a port that has only just been plugged in.
constexpr Nanos kInstallAfter = 1500ms;
// A guest that starts during the recording needs a while before qemu-guest-agent runs.
constexpr Nanos kInstallAgainAfter = 5s;
// For vCPUs that are added, and for threads that had not started yet.
constexpr Nanos kInspectPeriod = 1s;
// It reads a few hundred files of /proc, so many VMs take turns.
constexpr size_t kInspectedInAPeriod = 8;

}  // namespace

VmAttachments::VmAttachments(EventLoop& loop, const VmConfig& choice, bool install_agent)
    : loop_(loop), install_agent_(install_agent), finder_(loop, choice, [this](Vm& vm) {
        try {
          if (merger_ != nullptr && add(vm)) inform(vm.name() + " has started, and joins the recording");
        } catch (const UsageError& error) {
          warn(error.what());
        }
      }) {}

bool VmAttachments::add(Vm& vm) {
  if (is_taken_ && is_taken_(vm.name())) return false;
  Guest& guest = merger_->add_guest(vm.name(), [&vm] { return vm.dial(); });
  Attachment& attachment = attachments_.emplace_back(
      Attachment{.vm = vm, .guest = guest, .silent_since = absolute_now(), .turn = raw(guest.machine())});
  guest.clock_facts().read_rules = [&attachment] { return read_tsc_rules(attachment.debug_folders); };
  vm.on_lifecycle = [this, &attachment](Lifecycle event, Nanos time) {
    on_lifecycle(attachment, event, time);
  };
  inspect(attachment);
  return true;
}

void VmAttachments::inspect(Attachment& attachment) {
  if (attachment.process == kNoPid || !start_time_of(attachment.process))
    attachment.process = attachment.vm.process();
  if (attachment.process == kNoPid) return;
  attachment.debug_folders = find_vcpu_debug_folders(attachment.process);
  std::vector<Tid> threads = find_vcpu_threads(attachment.process);
  if (threads.empty()) threads = attachment.vm.known_vcpus();
  if (threads.empty()) return;
  // Only now is it sure that the process is the hypervisor, and no relay in front of it.
  attachment.guest.clock_facts().process_started = start_time_of(attachment.process);
  const bool emulated = !uses_kvm(attachment.process);
  for (uint32_t index = 0; const Tid thread : threads)
    merger_->map_vcpu(attachment.guest, index++, thread, emulated);
}

void VmAttachments::on_lifecycle(Attachment& attachment, Lifecycle event, Nanos time) {
  if (merger_ == nullptr) return;
  switch (event) {
    case Lifecycle::kStarted:
      attachment.process = kNoPid;
      inspect(attachment);
      // A restored guest is paused until a later event says otherwise, or already runs.
      if (!attachment.vm.paused()) attachment.guest.resumed();
      break;
    case Lifecycle::kPaused:
      attachment.guest.paused(time);
      break;
    case Lifecycle::kResumed:
      attachment.guest.resumed();
      break;
    case Lifecycle::kReset:
      attachment.guest.gone("it was reset");
      break;
    case Lifecycle::kEnded:
      attachment.guest.gone("its VM ended");
      break;
  }
}

void VmAttachments::install(Attachment& attachment) {
  if (!std::exchange(attachment.warned_of_taint, true) && attachment.vm.worth_recording_alone()) {
    warn(attachment.vm.name() +
         ": installing the agent through qemu-guest-agent; libvirt marks the domain as tainted "
         "(custom-ga-command) until it is shut down");
  }
  attachment.installing = std::async(std::launch::async, [&vm = attachment.vm] { vm.install_agent(); });
}

void VmAttachments::install_if_silent(Attachment& attachment) {
  const bool busy =
      attachment.installing.valid() && attachment.installing.wait_for(0s) != std::future_status::ready;
  if (busy || attachment.guest.attached() || !attachment.guest.link().has_stream() ||
      attachment.guest.is_paused()) {
    attachment.silent_since = absolute_now();
  } else if (absolute_now() - attachment.silent_since > kInstallAgainAfter) {
    install(attachment);
  }
}

bool VmAttachments::await(Attachment& attachment, Nanos deadline,
                          const std::function<void()>& check_interrupt) {
  while (!merger_->await(attachment.guest, 50ms)) {
    check_interrupt();
    if (!attachment.guest.link().problem().empty() || absolute_now() > deadline) return false;
  }
  return true;
}

void VmAttachments::join(Merger& merger, std::function<bool(const std::string&)> is_taken) {
  merger_ = &merger;
  is_taken_ = std::move(is_taken);
  for (const std::string& which : finder_.absent())
    warn("no VM that matches '" + which + "' is running; one joins when it starts");
  for (const auto& vm : finder_.vms()) add(*vm);
  timer_ = loop_.every(kInspectPeriod, [this] {
    for (Attachment& attachment : attachments_) {
      if (attachment.guest.idle()) continue;
      const size_t turns = 1 + merger_->guests().size() / kInspectedInAPeriod;
      if (++attachment.turn % turns == 0) inspect(attachment);
      if (install_agent_ && attachment.vm.worth_recording_alone()) install_if_silent(attachment);
    }
  });
}

void VmAttachments::settle(Attachment& attachment, Nanos began,
                           const std::function<void()>& check_interrupt) {
  const std::string& name = attachment.vm.name();
  // A service has been asking all along.
  Nanos deadline = std::min(began, attachment.guest.link().heard()) + kAgentPatience;
  if (attachment.installing.valid()) {
    while (attachment.installing.wait_for(0s) != std::future_status::ready)
      await(attachment, 0ns, check_interrupt);
    try {
      attachment.installing.get();
    } catch (const Error& error) {
      throw Error(name + ": " + error.what());
    }
    attachment.guest.link().nudge();
    deadline = absolute_now() + kAgentPatience;
  }
  if (attachment.vm.paused()) return warn(name + " is paused; it joins when it runs again");
  if (await(attachment, deadline, check_interrupt)) return;
  if (attachment.guest.attached()) {
    throw Error(
        name +
        ": its agent answered, but its clock could not be measured; check that the guest is not stalled");
  }
  const std::string problem = attachment.vm.no_answer(attachment.guest.link());
  if (!attachment.vm.worth_recording_alone() || install_agent_) throw Error(problem);
  warn(problem + ". Until one does, only the host's view of it is recorded");
}

void VmAttachments::await(Nanos began, bool strict, const std::function<void()>& check_interrupt) {
  std::vector<Attachment*> present;
  for (Attachment& attachment : attachments_) {
    if (attachment.guest.idle() || attachment.guest.recording()) continue;
    inspect(attachment);
    present.push_back(&attachment);
  }
  for (Attachment* attachment : present) {
    if (!install_agent_ || attachment->vm.paused() ||
        await(*attachment, began + kInstallAfter, check_interrupt))
      continue;
    if (!attachment->guest.attached() && !attachment->installing.valid()) install(*attachment);
  }
  for (Attachment* attachment : present) {
    try {
      settle(*attachment, began, check_interrupt);
    } catch (const Error& error) {
      if (strict) throw;
      warn(error.what() + std::string(". It joins when its agent answers"));
    }
  }
}

void VmAttachments::release() {
  timer_.reset();
  merger_ = nullptr;
}

void VmAttachments::leave() {
  for (const Attachment& attachment : attachments_) merger_->remove_guest(attachment.guest);
  release();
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
