// The walk through block requests: a machine's own disk, and a guest's by way of its hypervisor.
//
// No event ties a guest's request to the host's work for it. The guest's wait brackets that work, and each
// instant of it goes to the first of these that holds:
//
//   guest    issue ------------------------------------------------------------------ completion
//   host       | vCPU kicks | a request to the host's disk | ... | a thread runs | vCPU takes it |
//
//   1. The hypervisor has a request on a disk of the host, or one of its threads is blocked.
//   2. One of its threads is kept from running.
//   3. Before the kick or after the hypervisor's last work, the vCPU is kept from running.
//   4. The hypervisor holds the request.
#include <fmt/core.h>

#include "base/text.hpp"
#include "why/walker.hpp"

namespace hvtrace::why {
namespace {

// How many requests on each side of one are looked at. No queue is deeper.
constexpr ptrdiff_t kNeighbours = 1024;
// A limit is judged by the requests of a wait and of this long before it.
constexpr Nanos kRateWindow = 200ms;
// Another program fills a disk if it has this much ahead of a request, in requests or in bytes.
constexpr size_t kManyAhead = 8;
constexpr uint64_t kMuchAhead = uint64_t{1} << 20;
// Every machine has some smaller writes before a flush.
constexpr uint64_t kBulkWrite = uint64_t{512} << 10;

std::string action_of(const BlockRequest* request, const std::string& disk) {
  using Operation = BlockRequest::Operation;
  if (request == nullptr || request->operation == Operation::kOther) return "waits for " + disk;
  if (request->operation == Operation::kFlush) return "flushes " + disk;
  const bool reads = request->operation == Operation::kRead;
  return fmt::format("{} {} {} {}", reads ? "reads" : "writes", format_size(bytes_of(*request)),
                     reads ? "from" : "to", disk);
}

// The requests on either side of one, which may be the end of the list.
std::span<const BlockRequest> around(const std::vector<BlockRequest>& requests, const BlockRequest* middle) {
  const ptrdiff_t index = middle - requests.data();
  return {requests.begin() + std::max<ptrdiff_t>(0, index - kNeighbours),
          requests.begin() + std::min(std::ssize(requests), index + kNeighbours)};
}

// A flush waits for all that the disk has taken since the previous one began. kNever for any other request.
Nanos unflushed_since(std::span<const BlockRequest> near, const BlockRequest& request) {
  if (request.operation != BlockRequest::Operation::kFlush) return kNever;
  Nanos since = -kNever;
  for (const BlockRequest& other : near) {
    if (other.operation == request.operation && other.disk == request.disk && other.end <= request.start)
      since = std::max(since, other.start);
  }
  return since;
}

std::string words_for_limit(size_t limit, uint64_t per_second) {
  constexpr std::array<const char*, DiskLimits::kCount> kUnits{"request", "read",      "write",
                                                               "",        " of reads", " of writes"};
  if (limit >= DiskLimits::kBytes)
    return fmt::format("{}{} a second", format_size(per_second), kUnits.at(limit));
  return fmt::format("{} {}{} a second", format_count(per_second), kUnits.at(limit),
                     per_second == 1 ? "" : "s");
}

}  // namespace

const BlockRequest* Walker::own_request(const ThreadRef& thread, Period period) const {
  const std::vector<BlockRequest>& requests = timeline_.machines[raw(thread.machine)].requests;
  const auto later = std::partition_point(requests.begin(), requests.end(),
                                          [&](auto& one) { return one.start <= period.start; });
  for (const BlockRequest& request : around(requests, requests.data() + (later - requests.begin()))) {
    if (request.submitter == thread.tid && request.start <= period.start && request.end >= period.end)
      return &request;
  }
  return nullptr;
}

// Whether anything reclaimed its memory within the timeline.
bool Walker::is_short_of_memory(MachineId machine) {
  const auto [entry, is_new] = short_of_memory_.try_emplace(machine);
  const auto& threads = timeline_.machines[raw(machine)].threads;
  const auto reclaims = [&](const auto& thread) {
    return !thread.second.reclaiming.empty() ||
           (thread.second.stretches.size() > 1 && culprits_.is_kswapd({machine, thread.first}));
  };
  if (is_new) entry->second = std::any_of(threads.begin(), threads.end(), reclaims);
  return entry->second;
}

Blame Walker::slow_disk(MachineId machine, const BlockRequest* request) const {
  const std::string& name = culprits_.machine_name(machine);
  const std::string disk = request != nullptr ? culprits_.disk_name(machine, request->disk) : "a disk";
  return {Kind::kDisk, name, disk + " of " + name, "", "was slow to answer"};
}

// The program that had most in the disk's queue while this request waited, if that was much.
std::optional<Blame> Walker::disk_rival(const ThreadRef& victim, const BlockRequest& request) const {
  struct Load {
    size_t count = 0;
    uint64_t bytes = 0;
    Nanos beside{};
  };
  const Period wait = overlap(timeline_.window, request);
  const std::span<const BlockRequest> near =
      around(timeline_.machines[raw(victim.machine)].requests, &request);
  const Nanos unflushed_from = unflushed_since(near, request);
  std::map<Tid, Load> by_thread;
  for (const BlockRequest& other : near) {
    const bool is_flushed = other.operation == BlockRequest::Operation::kWrite &&
                            bytes_of(other) >= kBulkWrite && other.end > unflushed_from &&
                            other.end <= wait.start;
    const Nanos beside = length_of(is_flushed ? wait : overlap(wait, other));
    if (other.disk != request.disk || beside <= 0ns || other.submitter <= Tid{0} || &other == &request)
      continue;
    // A kernel worker only passes on reads, and its writes are of another's pages.
    const bool relayed = culprits_.is_relay({victim.machine, other.submitter});
    if (relayed && other.operation != BlockRequest::Operation::kWrite) continue;
    Load& load = by_thread[relayed && other.page_owner > Tid{0} ? other.page_owner : other.submitter];
    load = {load.count + 1, load.bytes + bytes_of(other), load.beside + beside};
  }

  const std::string& machine = culprits_.machine_name(victim.machine);
  const std::string detail =
      fmt::format("kept {} of {} busy", culprits_.disk_name(victim.machine, request.disk), machine);
  const Blame own = culprits_.rival(Kind::kDisk, victim, victim, detail);
  std::map<std::string, std::pair<Load, Blame>> by_group;
  for (const auto& [tid, load] : by_thread) {
    const ThreadRef submitter{victim.machine, tid};
    Blame blame = culprits_.rival(Kind::kDisk, submitter, victim, detail);
    // The journal writes for everybody, the victim included.
    if (blame.group == own.group || blame.group.starts_with("jbd2/")) continue;
    if (culprits_.is_relay(submitter)) blame.group = "writeback";
    Load& sum = by_group.try_emplace(blame.group, Load{}, blame).first->second.first;
    sum = {sum.count + load.count, sum.bytes + load.bytes, sum.beside + load.beside};
  }
  const auto most = std::max_element(by_group.begin(), by_group.end(), [](auto& a, auto& b) {
    return a.second.first.beside < b.second.first.beside;
  });
  if (most == by_group.end()) return std::nullopt;
  const auto& [load, blame] = most->second;
  const bool much = load.count >= kManyAhead || load.bytes >= std::max(kMuchAhead, 4 * bytes_of(request));
  return much && load.beside >= length_of(wait) / 2 ? std::optional(blame) : std::nullopt;
}

// A limit is named only if the requests of that time came near it.
std::optional<Blame> Walker::disk_limit(MachineId vm, const std::string& name,
                                        std::span<const BlockRequest* const> recent, Period period) const {
  std::array<double, DiskLimits::kCount> used{};
  for (const BlockRequest* request : recent) {
    const auto bytes = static_cast<double>(bytes_of(*request));
    const bool reads = request->operation == BlockRequest::Operation::kRead;
    used[DiskLimits::kRequests] += 1;
    used[DiskLimits::kBytes] += bytes;
    used[reads ? DiskLimits::kReads : DiskLimits::kWrites] += 1;
    used[reads ? DiskLimits::kReadBytes : DiskLimits::kWriteBytes] += bytes;
  }
  const double seconds = std::chrono::duration<double>(length_of(period) + kRateWindow).count();
  const VmFacts::Vm& facts = overview_.facts().vm(vm);
  const std::string& machine = culprits_.machine_name(vm);
  // The hypervisor's name for a disk need not be the guest's.
  const bool same_names = facts.disks.contains(name);
  for (const auto& [disk, history] : facts.disks) {
    if (same_names && disk != name) continue;
    for (const DiskLimits& limits : history.limits) {
      for (size_t limit = 0;
           limit < DiskLimits::kCount && limits.after < period.end && limits.until > period.start; ++limit) {
        const uint64_t allowed = limits.per_second.at(limit);
        if (allowed == 0 || used.at(limit) < 0.4 * static_cast<double>(allowed) * seconds) continue;
        const std::string words = words_for_limit(limit, allowed);
        const std::string detail = facts.manager.empty()
                                       ? fmt::format("was held back in {}, which limits it to {}",
                                                     culprits_.hypervisor_name(vm), words)
                                       : fmt::format("was held back in {}: {} limits it to {}",
                                                     culprits_.hypervisor_name(vm), facts.manager, words);
        return Blame{Kind::kDisk, machine, (name.empty() ? disk : name) + " of " + machine, "", detail, true};
      }
    }
  }
  return std::nullopt;
}

// The submitter need not wait for its request, so the walk starts at the disk and not at that thread.
void Walker::single_request(const Chain& chain, const Subject& subject, Period period) {
  const MachineId machine = subject.at.machine;
  const MachineLine& line = timeline_.machines[raw(machine)];
  const Period whole = subject.period();
  const auto request = std::ranges::find_if(line.requests, [&](const BlockRequest& one) {
    return one.disk == *subject.disk &&
           (one.start == whole.start || (one.start == -kNever && one.end == whole.end));
  });
  if (request == line.requests.end())
    return unknown(chain, period, "the trace does not show the whole request");
  const auto wakeup = std::ranges::find(line.wakeups, static_cast<RequestId>(request - line.requests.begin()),
                                        &Wakeup::request);
  Chain waiting = chain;
  waiting.asleep = true;
  unless_paused(waiting, machine, period, [&](Period part) {
    disk(waiting, part, &*request, wakeup != line.wakeups.end() ? &*wakeup : nullptr);
  });
}

void Walker::disk(const Chain& chain, Period period, const BlockRequest* request, const Wakeup* wakeup) {
  const MachineId machine = chain.thread.machine;
  const std::string name = request != nullptr ? culprits_.disk_name(machine, request->disk) : "a disk";
  const std::string action = action_of(request, name);
  const std::optional<Blame> rival = request != nullptr ? disk_rival(chain.thread, *request) : std::nullopt;
  const Blame own = rival.value_or(slow_disk(machine, request));
  if (request != nullptr && request->operation == BlockRequest::Operation::kRead &&
      is_short_of_memory(machine)) {
    account_->note_read_under_reclaim(culprits_.machine_name(machine));
  }
  if (machine == kHostMachine) return emit(chain, period, own, action);

  const Period wait = overlap(
      timeline_.window,
      Period{
          std::min(period.start, request != nullptr && request->start != -kNever ? request->start : kNever),
          std::max(period.end, wakeup != nullptr ? wakeup->time : -kNever)});
  std::vector<const BlockRequest*> recent;
  if (request != nullptr) {
    for (const BlockRequest& other : around(timeline_.machines[raw(machine)].requests, request)) {
      if (other.disk == request->disk && other.end >= wait.start - kRateWindow && other.start <= wait.end)
        recent.push_back(&other);
    }
  }
  const std::optional<Blame> limit = disk_limit(machine, request != nullptr ? name : "", recent, wait);
  if (wakeup == nullptr ||
      !sees_host_of({machine, wakeup->cpu}, wakeup->time, error_at(chain.thread, wakeup->time))) {
    return emit(limit ? chain.inferring() : chain, period, limit.value_or(own), action);
  }
  Blame held = limit.value_or(own);
  if (!limit && !rival)
    held.detail =
        fmt::format("was slow in {}, and not on the host's disks", culprits_.hypervisor_name(machine));
  Blame in_guest = rival.value_or(Blame{});
  in_guest.ambiguous = held.ambiguous =
      std::any_of(recent.begin(), recent.end(), [&](const BlockRequest* other) {
        return other != request &&
               length_of(overlap({request->start, request->end}, *other)) > length_of(wait) / 4;
      });
  virtual_disk(chain.inferring(), period, wait, *wakeup, in_guest, held, action);
}

// `period` is a part of `wait`. `own` is the guest's own rival for the disk, or of kind kUnknown.
void Walker::virtual_disk(const Chain& chain, Period period, Period wait, const Wakeup& wakeup,
                          const Blame& own, const Blame& held, const std::string& action) {
  const MachineId vm = chain.thread.machine;
  const Services& all = services(vm);
  const Nanos error = error_at(chain.thread, wakeup.time);

  // The main thread also runs for timers and other devices, so it counts only if nothing else has worked.
  Nanos kicked = wait.end;
  Nanos due = wait.start;
  for (const std::vector<Service>* work : {&all.requests, &all.workers_running, &all.running}) {
    const std::span<const Service> found = touching(*work, wait);
    if (found.empty()) continue;
    kicked = std::min(kicked, found.front().start);
    if (work != &all.running || due == wait.start) due = std::max(due, found.back().end);
  }

  const Fill holds = [&](Period part) { emit(chain, part, held, action); };
  const Fill with_vcpu = [&](Period part) {
    on_vcpu(chain, {vm, wakeup.cpu}, part, error, Need::kWaking, holds);
  };
  const Fill at_the_ends = [&](Period part) {
    cut_at(part, kicked, with_vcpu, [&](Period rest) { cut_at(rest, due, holds, with_vcpu); });
  };
  const auto is_blocked = [&](Period part, const Service& service) {
    const Chain host = chain.then({kHostMachine, service.thread});
    const Wakeup* ending = timeline_.wakeup(kHostMachine, service.stretch->wakeup);
    if (ending != nullptr && ending->reason == WakeReason::kDisk) return asleep(host, part, *service.stretch);
    const Blame storage{Kind::kDisk, culprits_.machine_name(kHostMachine),
                        "the host's storage for " + culprits_.machine_name(vm), "", "was slow to answer"};
    // The journal's own requests are the disk's, and so name its rival.
    const bool by_thread = ending != nullptr && ending->reason == WakeReason::kThread;
    asleep(by_thread ? host : host.inside(storage), part, *service.stretch);
  };
  const auto on_host_disk = [&](Period part, const Service& service) {
    host_request(chain, part, service, own);
  };
  overlay(
      period, overview_.machine(kHostMachine).gaps, [&](Period part, const Gap&) { holds(part); },
      [&](Period recorded) {
        overlay(recorded, all.requests, on_host_disk, [&](Period part) {
          overlay(part, all.blocked, is_blocked,
                  [&](Period rest) { unless_kept_waiting(chain, vm, rest, at_the_ends); });
        });
      });
}

void Walker::host_request(const Chain& chain, Period period, const Service& service, const Blame& otherwise) {
  const Chain host = chain.then({kHostMachine, service.thread});
  Blame blame =
      disk_rival(host.thread, *service.request)
          .value_or(otherwise.kind == Kind::kDisk ? otherwise : slow_disk(kHostMachine, service.request));
  blame.ambiguous = otherwise.ambiguous;
  emit(host, period, blame,
       action_of(service.request, culprits_.disk_name(kHostMachine, service.request->disk)));
}

// A halted guest is taken to wait for its disk while its hypervisor has a request on the host, or is at its
// limit.
void Walker::idle_vm(const Chain& chain, MachineId vm, Period period, const Fill& fill) {
  const std::vector<Service>& requests = services(vm).requests;
  const Chain guessing = chain.inferring();
  const auto between = [&](Period part) {
    const Period near{part.start - kRateWindow, part.end + kRateWindow};
    std::vector<const BlockRequest*> recent;
    for (const Service& service : touching(requests, near)) recent.push_back(service.request);
    const std::optional<Blame> limit =
        recent.empty() ? std::nullopt : disk_limit(vm, "", recent, {part.start, near.end});
    limit ? emit(guessing, part, *limit, "is idle, with its disk at its limit") : fill(part);
  };
  overlay(
      period, requests,
      [&](Period part, const Service& service) { host_request(guessing, part, service, {}); }, between);
}

}  // namespace hvtrace::why
