#include "vm/attachments.hpp"

#include <algorithm>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/machine_clock.hpp"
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
// A recording's start waits this long for a VM's disks. A later answer is still recorded.
constexpr Nanos kDescriptionPatience = 500ms;

// What /proc and debugfs tell of a hypervisor's process.
struct ProcessFacts {
  std::optional<Nanos> started;  // Nothing if it has ended.
  std::vector<std::string> debug_folders;
  bool uses_kvm;
  std::vector<std::pair<Tid, std::optional<Nanos>>> vcpus{};  // Each thread, and when it was started.
};

ProcessFacts read_facts(Pid process, const std::vector<Tid>& known_vcpus) {
  ProcessFacts facts{start_time_of(process), find_vcpu_debug_folders(process), uses_kvm(process)};
  const std::vector<Tid> known = threads_known_as(process, known_vcpus);
  for (const Tid thread : known.empty() ? find_vcpu_threads(process) : known)
    facts.vcpus.emplace_back(thread, start_time_of(Pid{raw(thread)}));
  return facts;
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
  merger_->identify(*attachment.guest, vm.uuid());
  attachment.inspecting = loop_.spawn(inspect(attachment));
  attachment.asking_if_paused = loop_.spawn(ask_if_paused(attachment));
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
  ProcessFacts facts{};
  if (process != kNoPid) {
    auto read = [process, known = attachment.vm.known_vcpus()] { return read_facts(process, known); };
    facts = co_await proc_reader_.run(std::move(read));
  }
  // The VM may have been started again meanwhile.
  if (process != attachment.process) co_return;
  attachment.debug_folders = std::move(facts.debug_folders);
  if (!facts.started || facts.vcpus.empty()) {
    // It may be a daemon that has yet to pass its socket to the hypervisor, so the next inspection asks
    // again.
    attachment.process = kNoPid;
    attachment.describing = {};
    co_return merger_->facts().describe_vm(attachment.vm.name(), {});
  }
  // Only now is it sure that the process is the hypervisor, and no relay in front of it.
  attachment.guest->clock_facts().process_started = facts.started;
  VmDescription description{.process = process, .manager = attachment.vm.manager()};
  for (uint32_t index = 0; index < facts.vcpus.size(); ++index) {
    const auto& [thread, started] = facts.vcpus[index];
    if (started) merger_->map_vcpu(*attachment.guest, index, thread, !facts.uses_kvm, *started);
    description.vcpus.push_back(thread);
  }
  if (!attachment.guest->idle() && !attachment.describing.running())
    attachment.describing = loop_.spawn(describe(attachment, std::move(description)));
}

// It is apart from the inspection, which the link waits for, because libvirt or a disk may be slow to answer.
Task<> VmAttachments::describe(Attachment& attachment, VmDescription description) {
  const Pid process = description.process;
  description.disks = co_await attachment.vm.disks(process);
  // A copy of a catalog is cheap, and any thread may read it.
  auto read = [process, catalog = merger_->catalog()] {
    return std::pair(cgroup_of_hypervisor(process), read_threads(process, [&](Tid tid) {
                       const ThreadName* known = catalog.thread(kHostMachine, tid);
                       return known == nullptr || known->pid != process;
                     }));
  };
  auto found = co_await proc_reader_.run(std::move(read));
  description.cgroup = std::move(found.first);
  merger_->facts().describe_vm(attachment.vm.name(), std::move(description));
  merger_->facts().name_threads(std::move(found.second));
}

// A guest that is found or restored either runs already, or is paused until a later event.
Task<> VmAttachments::ask_if_paused(Attachment& attachment) {
  const bool paused = co_await attachment.vm.paused();
  merger_->facts().set_paused(attachment.vm.name(), paused, continuous_now());
  if (!paused) co_return attachment.guest->resumed();
  const bool migrating = co_await attachment.vm.migrating();
  if (migrating && !attachment.guest->attached()) expect_arrival(attachment);
}

void VmAttachments::expect_arrival(Attachment& attachment) {
  attachment.guest->arriving();
  attachment.vm.adopt_channel();
}

void VmAttachments::on_resumed(Attachment& attachment, Nanos time, bool by_migration) {
  const Vm& vm = attachment.vm;
  merger_->facts().set_paused(vm.name(), false, time);
  if (attachment.guest->is_arriving()) {
    merger_->facts().note_migration(vm.name(), vm.uuid(), Migration::Direction::kIn, time);
    attachment.guest->arrived(time, by_migration);
  }
  attachment.guest->resumed();
}

void VmAttachments::on_lifecycle(Attachment& attachment, Lifecycle event, Nanos time) {
  // This event is newer than any answer that is on its way.
  if (event != Lifecycle::kReset) attachment.asking_if_paused = {};
  switch (event) {
    case Lifecycle::kArriving:
      expect_arrival(attachment);
      [[fallthrough]];
    case Lifecycle::kStarted:
      merger_->identify(*attachment.guest, attachment.vm.uuid());
      attachment.process = kNoPid;
      attachment.describing = {};
      attachment.inspecting = loop_.spawn(inspect(attachment));
      attachment.asking_if_paused = loop_.spawn(ask_if_paused(attachment));
      break;
    case Lifecycle::kPaused:
      merger_->facts().set_paused(attachment.vm.name(), true, time);
      attachment.guest->paused(time);
      break;
    case Lifecycle::kResumed:
    case Lifecycle::kAfterMigration:
      on_resumed(attachment, time, event == Lifecycle::kAfterMigration);
      break;
    case Lifecycle::kReset:
      attachment.guest->gone("it was reset");
      break;
    case Lifecycle::kEnded:
      attachment.describing = {};
      merger_->facts().end_vm(attachment.vm.name());
      attachment.guest->gone("its VM ended");
      break;
    case Lifecycle::kLeft:
      attachment.describing = {};
      merger_->facts().note_migration(attachment.vm.name(), attachment.vm.uuid(), Migration::Direction::kOut,
                                      time);
      merger_->facts().end_vm(attachment.vm.name());
      attachment.guest->left(time);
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
    if (attachment.guest->idle()) {
      merger_->facts().describe_vm(attachment.vm.name(), {});
      continue;
    }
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
  co_await loop_.until([&] { return !attachment.describing.running(); },
                       std::max(0ns, began + kDescriptionPatience - absolute_now()));
  if (!attachment.vm.may_have_agent()) co_return;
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
    if (!install_agent_ || !attachment->vm.may_have_agent()) continue;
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
    merger_->facts().forget_vm(attachment.vm.name());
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
