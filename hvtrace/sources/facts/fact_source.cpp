#include "sources/facts/fact_source.hpp"

#include "base/files.hpp"
#include "base/machine_clock.hpp"
#include "base/text.hpp"

namespace hvtrace {
namespace {

// Flushes are 100 ms apart, and closer while records pile up.
constexpr Nanos kWaitsPeriod = 80ms;

}  // namespace

FactSource::FactSource(SourceContext& context, std::string mounts)
    : context_(context),
      cgroups_(context, filter_, "cgroups"),
      quotas_(cgroups_, context.report, std::move(mounts)) {}

FactSource::KnownVm& FactSource::known(const std::string& vm) {
  KnownVm& found =
      vms_.try_emplace(vm, KnownVm{{context_, filter_, std::string(kVmSourcePrefix) + vm}}).first->second;
  found.forgotten = false;
  return found;
}

void FactSource::describe_vm(const std::string& vm, VmDescription description) {
  KnownVm& state = known(vm);
  if (state.description != description) state.described_at = -kNever;
  state.description = std::move(description);
}

void FactSource::set_paused(const std::string& vm, bool paused, Nanos when) {
  KnownVm& state = known(vm);
  if (recording_) {
    state.changes.push_back({std::max(when, started_at_), paused});
  } else {
    state.paused = paused;
  }
}

void FactSource::note_migration(const std::string& vm, const std::string& uuid,
                                Migration::Direction direction, Nanos when) {
  KnownVm& state = known(vm);
  write_changes(vm, state, when);
  state.writer.write(
      Fact::kMigration, when,
      {std::string_view(vm), std::string_view(uuid), direction == Migration::Direction::kIn ? "in" : "out"});
}

void FactSource::end_vm(const std::string& vm) {
  KnownVm& state = known(vm);
  state.description = {};
  write_changes(vm, state, kNever);
  state.paused = false;
}

void FactSource::forget_vm(const std::string& vm) {
  end_vm(vm);
  known(vm).forgotten = true;
  if (!recording_) vms_.erase(vm);
}

void FactSource::name_threads(std::vector<ThreadName> threads) {
  for (ThreadName& thread : threads) threads_[thread.tid] = std::move(thread);
}

// A new session must not have to wait for the next repetition.
void FactSource::configure(const wire::Start& request) {
  filter_ = request.kernel ? EventFilter(request.patterns).for_kernel() : EventFilter();
  if (!std::exchange(recording_, true)) started_at_ = flushed_at_ = trailing_ = continuous_now();
  for (auto& [name, vm] : vms_) vm.described_at = vm.pause_written_at = -kNever;
  quotas_.repeat_all();
  if (!cgroups_.wants(Fact::kQuota)) quotas_.rest();
}

void FactSource::write_state(const std::string& name, KnownVm& vm) {
  const auto text = [](const std::string& value) { return Value(std::string_view(value)); };
  const VmDescription& about = vm.description;
  if (about.process != kNoPid && trailing_ - vm.described_at >= kFactPeriod) {
    vm.described_at = trailing_;
    vm.writer.write(Fact::kHypervisor, trailing_,
                    {text(name), raw(about.process), text(about.cgroup), text(about.manager)});
    for (const VmDisk& disk : about.disks) {
      vm.writer.write(
          Fact::kDisk, trailing_,
          {text(name), text(disk.name), text(disk.backing), raw(disk.host_disk), disk.requests.total,
           disk.requests.read, disk.requests.write, disk.bytes.total, disk.bytes.read, disk.bytes.write});
    }
  }
  if (vm.paused && trailing_ - vm.pause_written_at >= kFactPeriod) {
    vm.pause_written_at = trailing_;
    vm.writer.write(Fact::kPause, trailing_, {text(name)});
  }
  for (const auto& [vcpu, waited] : std::exchange(vm.waits, {}))
    vm.writer.write(Fact::kVcpuWait, vm.waits_read_at, {text(name), vcpu, waited});
}

void FactSource::write_changes(const std::string& name, KnownVm& vm, Nanos until) {
  for (; !vm.changes.empty() && vm.changes.front().when <= until; vm.changes.pop_front()) {
    const auto [when, paused] = vm.changes.front();
    if (std::exchange(vm.paused, paused) == paused) continue;
    vm.writer.write(paused ? Fact::kPause : Fact::kResume, when, {std::string_view(name)});
    vm.pause_written_at = when;
  }
}

// The scheduler's events tell the same, and more.
void FactSource::read_waits(KnownVm& vm, Nanos now) const {
  if (context_.records_switches || !vm.writer.wants(Fact::kVcpuWait) || now - vm.waits_read_at < kWaitsPeriod)
    return;
  vm.waits_read_at = now;
  const std::string tasks = "/proc/" + std::to_string(raw(vm.description.process)) + "/task/";
  for (uint32_t vcpu = 0; vcpu < vm.description.vcpus.size(); ++vcpu) {
    const std::string line =
        read_line(tasks + std::to_string(raw(vm.description.vcpus[vcpu])) + "/schedstat");
    const auto numbers = split(line, " ");
    // A kernel that keeps no count gives three zeros.
    if (numbers.size() < 3 || numbers[0] == "0") continue;
    if (const auto waited = parse_integer<uint64_t>(numbers[1])) vm.waits.emplace_back(vcpu, *waited);
  }
}

void FactSource::write_all(Nanos now) {
  trailing_ = std::exchange(flushed_at_, now);
  if (cgroups_.wants(Fact::kQuota)) quotas_.sample(now);
  for (auto& [name, vm] : vms_) {
    write_changes(name, vm, trailing_);
    write_state(name, vm);
    write_changes(name, vm, kNever);
    read_waits(vm, now);
  }
}

void FactSource::flush(Nanos now) {
  wire::ThreadNames names;
  for (auto& [tid, thread] : std::exchange(threads_, {})) names.threads.push_back(std::move(thread));
  if (!names.threads.empty() && cgroups_.wants(Fact::kHypervisor)) context_.report(std::move(names));
  write_all(now);
  cgroups_.flush(now, now);
  for (auto entry = vms_.begin(); entry != vms_.end();) {
    KnownVm& vm = entry->second;
    vm.writer.flush(trailing_, now);
    if (vm.forgotten) vm.writer.end();
    entry = vm.forgotten ? vms_.erase(entry) : std::next(entry);
  }
}

void FactSource::list() {
  wire::Listing listing{"facts"};
  for (const Schema& schema : fact_schemas()) listing.events.push_back(schema.full_name());
  context_.report(std::move(listing));
}

void FactSource::stop() {
  write_all(continuous_now());
  for (auto& [name, vm] : vms_) write_state(name, vm);
  filter_ = {};
}

void FactSource::finish() {
  filter_ = {};
  recording_ = false;
  quotas_.rest();
  cgroups_.end();
  for (auto& [name, vm] : vms_) {
    write_changes(name, vm, kNever);
    vm.waits.clear();
    vm.writer.end();
  }
  std::erase_if(vms_, [](const auto& entry) { return entry.second.forgotten; });
}

}  // namespace hvtrace
