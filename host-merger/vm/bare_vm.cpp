#include "vm/bare_vm.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/processes.hpp"
#include "base/text.hpp"
#include "base/worker.hpp"
#include "vm/hypervisor_disks.hpp"
#include "vm/hypervisor_process.hpp"
#include "vm/qmp.hpp"

namespace hvtrace {
namespace {

void check_hypervisor(Pid process) {
  const std::string number = std::to_string(raw(process));
  const std::optional<Lineage> lineage = lineage_of(Tid{raw(process)});
  if (!lineage) throw Error("there is no process " + number + "; give pid: that of a running hypervisor");
  if (lineage->process != process)
    throw Error(number + " is a thread; give its process, pid:" + std::to_string(raw(lineage->process)));
  if (!find_vcpu_threads(process).empty()) return;
  const std::string name = printable(read_line("/proc/" + number + "/comm"));
  const bool is_qemu = name.starts_with("qemu") || name == "kvm";
  throw Error("process " + number + " (" + name +
              ") has no thread that is named as a vCPU, or is seen to run one; " +
              (is_qemu ? "give qmp:PATH, or start it with `-name NAME,debug-threads=on`"
                       : "give pid: that of a hypervisor whose guest has started") +
              (descriptors_of(process).empty() ? ", or run as root" : ""));
}

// The ids are meaningless here if a relay leads to another machine's QEMU.
void check_monitored(Pid process, const std::vector<Tid>& vcpus) {
  if (threads_known_as(process, vcpus).empty()) {
    throw Error(
        "the vCPUs that its QMP monitor names are not threads of the process behind that socket; give "
        "QEMU's own socket or pid:N, and run where its process can be seen");
  }
}

class BareVm final : public Vm {
 public:
  BareVm(EventLoop& loop, std::string name, const std::string& address)
      : name_(std::move(name)), worker_(loop) {
    const std::string place = address.substr(address.find(':') + 1);
    const bool by_pid = address.starts_with("pid:");
    process_ = Pid{by_pid ? parse_integer<int32_t>(place).value_or(0) : 0};
    if (by_pid ? process_ <= Pid{0} : place.empty())
      throw UsageError("'" + address + "' names no VM; give pid:NUMBER or qmp:PATH");
    if (name_.empty()) name_ = by_pid ? "pid" + place : std::filesystem::path(place).stem().string();
    if (by_pid) return;
    monitor_.emplace(loop, place, [this](Lifecycle event, Nanos time) { on_lifecycle(event, time); });
  }

  Task<> open() {
    if (monitor_) {
      co_await monitor_->await_state(worker_);
      process_ = monitor_->process();
    }
    started_ = start_time_of(process_);
    auto check = [process = process_, monitored = monitor_.has_value(), vcpus = known_vcpus()] {
      monitored ? check_monitored(process, vcpus) : check_hypervisor(process);
    };
    co_await worker_.run(std::move(check));
  }

  const std::string& name() const override { return name_; }
  bool may_have_agent() const override { return false; }
  bool worth_recording_alone() const override { return true; }
  std::string silence_remedy() const override { return {}; }

  Task<Fd> dial() override { throw Error(kNoAgent); }
  Task<> install_agent() override { throw Error(kNoAgent); }

  // Once it has ended, its pid may become another process's.
  Task<Pid> process() override { co_return start_time_of(process_) == started_ ? process_ : kNoPid; }
  std::vector<Tid> known_vcpus() override { return monitor_ ? monitor_->vcpus() : std::vector<Tid>{}; }
  Task<bool> paused() override { co_return monitor_ && monitor_->paused(); }

  Task<std::vector<VmDisk>> disks(Pid process) override {
    return disks_of_qemu(monitor_ ? &*monitor_ : nullptr, process, worker_);
  }

 private:
  static constexpr const char* kNoAgent =
      "pid: and qmp: lead to no agent; name its libvirt domain, or give unix:PATH or vsock:CID";

  std::string name_;
  Pid process_ = kNoPid;
  std::optional<Nanos> started_;
  std::optional<QmpMonitor> monitor_;
  Worker worker_;
};

}  // namespace

Task<std::unique_ptr<Vm>> open_bare_vm(EventLoop& loop, const std::string& name, const std::string& address) {
  if (!address.starts_with("pid:") && !address.starts_with("qmp:")) co_return nullptr;
  auto vm = std::make_unique<BareVm>(loop, name, address);
  co_await vm->open();
  co_return vm;
}

}  // namespace hvtrace
