// The walk: it follows what a slice waited for until each instant has one cause. docs/why.md has its rules.
//
// Every function here is given a period, and passes each part of it on exactly once: to another of them, or
// to emit(). So the steps tile the slice, whatever the trace says.
#pragma once

#include <functional>

#include "why/census.hpp"
#include "why/culprits.hpp"

namespace hvtrace::why {

// A thread on the way, and those that wait for it. Each link lives on the stack of the call that made it.
struct Chain {
  // The new link points to this one, which must outlive it.
  Chain then(const ThreadRef& next) const&& = delete;
  Chain then(const ThreadRef& next) const& {
    return {next, this, depth + 1, within, frames, asleep, inferred};
  }
  Chain inside(const Blame& blame) const {
    Chain copy = *this;
    if (within == nullptr) copy.within = &blame;
    return copy;
  }
  Chain inferring() const {
    Chain copy = *this;
    copy.inferred = true;
    return copy;
  }
  bool has(const ThreadRef& other) const {
    return thread == other || (waiter != nullptr && waiter->has(other));
  }
  bool has(MachineId machine) const {
    return thread.machine == machine || (waiter != nullptr && waiter->has(machine));
  }

  ThreadRef thread;
  const Chain* waiter = nullptr;
  uint32_t depth = 0;
  // The work that all of this is a part of, such as reclaim. It takes the blame, unless a CPU was withheld.
  const Blame* within = nullptr;
  FramesId frames = FramesId::kNone;  // Where the innermost thread that has a stack went to sleep.
  bool asleep = false;                // The slice's own thread is.
  bool inferred = false;
};

class Walker {
 public:
  Walker(const Overview& overview, const Timeline& timeline) : overview_(overview), timeline_(timeline) {}

  // Explains a part of a subject. `index` is its place among those that the timeline was read for.
  void walk(const Subject& subject, size_t index, Period period, Account& account);
  NamedThread named(const ThreadRef& thread) const { return culprits_.named(thread); }

 private:
  using Fill = std::function<void(Period)>;

  // An interrupt's handler has run by the time its vCPU has spent this long in the guest.
  static constexpr Nanos kLongestDelivery = 2ms;

  // What a guest needs of a vCPU.
  enum class Need : uint8_t {
    kRunning,  // It has a thread on it, so a sleep is not idle.
    kWaking,   // It may have halted, and is to take an interrupt.
  };

  // A piece of work by a thread of a hypervisor other than its vCPUs.
  struct Service {
    Nanos start{};
    Nanos end{};
    Tid thread{};
    const Stretch* stretch = nullptr;
    const BlockRequest* request = nullptr;
  };
  // Each list is in order of time, with no overlap.
  struct Services {
    std::vector<Service> requests;  // To the host's disks.
    std::vector<Service> blocked;
    std::vector<Service> kept_waiting;
    std::vector<Service> running;
    std::vector<Service> workers_running;  // The threads other than the main one.
    std::vector<const Wakeup*> deliveries;
  };

  // How the data that a guest's thread slept for reached it.
  struct Arrival {
    const Wakeup* wakeup = nullptr;    // Of that thread.
    std::optional<Wakeup> delivery{};  // Of the hypervisor, by the sender.
  };

  // A thread that another waits for, and since when.
  struct Holder {
    ThreadRef thread;
    Nanos since{};
  };

  struct CommandPart {
    // Somebody else's is in the queue of the slice's own command, or runs on its device while it waits.
    enum class Role : uint8_t { kOwn, kAhead, kBeside };

    Nanos start{};
    Nanos end{};
    const DeviceCommand* command = nullptr;
    Role role = Role::kOwn;
  };

  // walker.cpp
  void emit(const Chain& chain, Period period, const Blame& blame, const std::string& action);
  void emit_step(const Chain& chain, Period period, const Blame& blame, const std::string& action);
  void add_samples(const Chain& chain, Period period, const Blame& blame);
  void unknown(const Chain& chain, Period period, std::string reason);
  void where_recorded(const Chain& chain, MachineId machine, Period period, const Fill& fill);
  void unless_paused(const Chain& chain, MachineId machine, Period period, const Fill& fill);

  // walk_devices.cpp
  void unless_on_device(const Chain& chain, Period period, const Fill& fill);
  void on_device(const Chain& chain, Period period, const CommandPart& found);
  void starved(const Subject& gap, Period period);
  const std::vector<CommandPart>& commands_for(const Chain& chain, bool in_wait);
  void add_commands(std::vector<CommandPart>& parts, const std::function<bool(const DeviceCommand&)>& chosen);
  bool is_of_process(const Chain& chain, const ThreadRef& thread) const;

  // walk_threads.cpp
  void thread(const Chain& chain, Period period);
  void stretch(const Chain& chain, Period period, const Stretch& stretch);
  void runnable(const Chain& chain, Period period, const Stretch& stretch);
  void held_by(const Chain& chain, Period period, Tid holder, uint32_t cpu);
  void asleep(const Chain& awake, Period period, const Stretch& stretch);
  void woken(const Chain& chain, Period period, const Wakeup& wakeup);
  void timer(const Chain& chain, Period period, const Wakeup& wakeup);
  void follow(const Chain& chain, Period period, const ThreadRef& waker, Nanos time);
  const Wakeup* hand_over(const Chain& chain, const ThreadRef& worker, Period period) const;
  std::optional<Holder> outlasting_holder(const ThreadRef& thread, const Wakeup& timeout, Nanos since) const;
  std::optional<Nanos> start_of_job(const ThreadRef& thread, Period period) const;
  bool are_related(const ThreadRef& thread, const Wakeup& wakeup) const;

  // walk_vcpus.cpp
  void vm_from_host(const Chain& chain, const CpuKey& cpu, Period period);
  void on_vcpu(const Chain& chain, const CpuKey& cpu, Period period, Nanos error, Need need,
               const Fill& fill);
  void unseen_vcpu(const Chain& chain, const CpuKey& cpu, Period period, Need need, const Fill& fill);
  void vcpu_running(const Chain& host, const CpuKey& cpu, Period period, const Fill& in_guest,
                    const Fill& halted);
  void vcpu_blocked(const Chain& host, MachineId vm, Period period, const Stretch& sleep,
                    std::string_view exit);
  void spinning(const Chain& chain, const CpuKey& cpu, Period period, const Fill& fill);
  void unless_spinning(const Chain& chain, const CpuKey& cpu, Period period, const Fill& fill);
  Nanos interrupt_due(MachineId machine, const Wakeup& wakeup, Nanos error) const;
  Nanos held_back_since(MachineId machine, const Wakeup& wakeup, Nanos error) const;
  bool page_came(MachineId machine, const Wakeup& wakeup, Nanos error) const;
  bool is_paging_in(MachineId vm, Nanos time);
  std::vector<Nanos> page_waits_of(MachineId vm) const;
  Blame paged_out(MachineId vm) const;
  bool sees_host_of(const CpuKey& cpu, Nanos time, Nanos error) const;
  Nanos error_at(const ThreadRef& thread, Nanos time) const;

  // walk_disks.cpp
  void single_request(const Chain& chain, const Subject& subject, Period period);
  void disk(const Chain& chain, Period period, const BlockRequest* request, const Wakeup* wakeup);
  void virtual_disk(const Chain& chain, Period period, Period wait, const Wakeup& wakeup, const Blame& own,
                    const Blame& held, const std::string& action);
  void host_request(const Chain& chain, Period period, const Service& service, const Blame& otherwise);
  void idle_vm(const Chain& chain, MachineId vm, Period period, const Fill& fill);
  Blame slow_disk(MachineId machine, const BlockRequest* request) const;
  std::optional<Blame> disk_rival(const ThreadRef& victim, const BlockRequest& request) const;
  std::optional<Blame> disk_limit(MachineId vm, const std::string& name,
                                  std::span<const BlockRequest* const> recent, Period period) const;
  bool is_short_of_memory(MachineId machine);
  const BlockRequest* own_request(const ThreadRef& thread, Period period) const;

  // walk_channels.cpp
  void channel(const Chain& chain, Period period, const Wakeup& first);
  Arrival arrival(const ThreadRef& thread, const Wakeup& first, Nanos since);
  std::optional<Wakeup> delivery_before(const ThreadRef& thread, const Wakeup& wakeup, Nanos since);
  std::optional<Wakeup> delivery_after(const ThreadRef& thread, const Wakeup& wakeup);
  const Turn* sending_turn(const VcpuInfo& vcpu, Period period, Nanos kicked) const;
  void from_vm(const Chain& chain, Period period, MachineId vm, const ThreadRef& waker, Nanos time);
  void unless_kept_waiting(const Chain& chain, MachineId vm, Period period, const Fill& fill);
  bool is_delivery(MachineId vm, const Wakeup& wakeup) const;
  const Wakeup* last_delivery(MachineId vm, Period period);
  std::optional<Wakeup> delivery_within(const CpuKey& cpu, Period period, Nanos slack);
  Nanos chance_within(const CpuKey& cpu, Period period) const;
  const Services& services(MachineId vm);

  const Overview& overview_;
  const Timeline& timeline_;
  Culprits culprits_{timeline_};
  std::map<MachineId, Services> services_;
  std::map<MachineId, bool> short_of_memory_;
  std::map<MachineId, std::vector<Nanos>> page_waits_;  // When each VM waited for a page, in order.

  // Of the subject that is being walked.
  Account* account_ = nullptr;
  size_t subject_ = 0;
  Nanos subject_length_{};
  // By chain, and by whether it is in a call that waits.
  std::map<std::pair<std::vector<ThreadRef>, bool>, std::vector<CommandPart>> commands_;
};

}  // namespace hvtrace::why
