#include "vm/socket_vm.hpp"

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/worker.hpp"
#include "vm/hypervisor_process.hpp"
#include "vm/qmp.hpp"
#include "vm/socket_owner.hpp"
#include "vm/transports.hpp"

namespace hvtrace {
namespace {

class SocketVm final : public Vm {
 public:
  SocketVm(EventLoop& loop, std::string name, const std::string& address)
      : name_(std::move(name)), worker_(loop) {
    const size_t option = std::min(address.rfind(",qmp="), address.size());
    const size_t start = address.find(':') + 1;
    place_ = address.substr(start, option - start);
    if (address.starts_with("vsock:")) parse_vsock(address);
    if (place_.empty()) throw UsageError("'" + address + "' names no socket; give unix:PATH or vsock:CID");
    if (name_.empty()) name_ = cid_ ? "cid" + place_ : std::filesystem::path(place_).stem().string();
    if (option == address.size()) return;
    monitor_.emplace(loop, address.substr(option + 5),
                     [this](Lifecycle event, Nanos time) { on_lifecycle(event, time); });
  }

  const std::string& name() const override { return name_; }

  Task<> open() {
    if (monitor_) co_await monitor_->await_state(worker_);
  }

  Task<Fd> dial() override {
    return worker_.run([this] {
      if (cid_) return dial_vsock(*cid_, *port_);
      Fd stream = port_ ? dial_hybrid_vsock(place_, *port_) : dial_unix(place_);
      SocketPeer peer = SocketPeer::of(stream);
      if (peer.creator != peer_.creator || !start_time_of(owner_)) searches_left_ = kOwnerSearches;
      peer_ = std::move(peer);
      return stream;
    });
  }

  Task<Pid> process() override {
    return worker_.run([this, monitored = monitor_ ? std::optional(monitor_->process()) : std::nullopt] {
      if (monitored) return *monitored;
      if (cid_) return find_owner_of_cid();
      if (searches_left_ > 0) {
        --searches_left_;
        owner_ = find_socket_owner(peer_);
      }
      return owner_;
    });
  }

  Task<> install_agent() override {
    throw Error("--install-agent works through libvirt; name the domain, or start hvtrace-agent by hand");
  }

  std::vector<Tid> known_vcpus() override { return monitor_ ? monitor_->vcpus() : std::vector<Tid>{}; }
  Task<bool> paused() override { co_return monitor_ && monitor_->paused(); }

  Task<std::vector<VmDisk>> disks(Pid process) override {
    return disks_of_qemu(monitor_ ? &*monitor_ : nullptr, process, worker_);
  }

  std::string silence_remedy() const override {
    return " on '" + place_ +
           "'; start hvtrace-agent in the guest, and check that no other program is connected";
  }

 private:
  // A search is costly, and a relay never turns into a hypervisor.
  static constexpr int kOwnerSearches = 5;

  Pid find_owner_of_cid() const {
    const std::vector<Pid> owners = find_processes([&](const std::vector<std::string_view>& arguments) {
      return std::any_of(arguments.begin(), arguments.end(), [&](std::string_view argument) {
        const auto words = split(argument, ",=:\"{}");
        const auto key = std::find(words.begin(), words.end(), "guest-cid");
        return key != words.end() && key + 1 != words.end() && key[1] == place_;
      });
    });
    // A wrapper such as sudo has the same arguments.
    const auto hypervisor = std::find_if(owners.begin(), owners.end(), uses_kvm);
    return hypervisor != owners.end() ? *hypervisor : owners.empty() ? kNoPid : owners.back();
  }

  void parse_vsock(const std::string& address) {
    const size_t colon = place_.rfind(':');
    port_ = colon == std::string::npos ? wire::kAgentVsockPort
                                       : parse_integer<uint32_t>(place_.substr(colon + 1));
    place_ = place_.substr(0, colon);
    const auto cid = parse_integer<uint32_t>(place_);
    // 0 to 2 are the hypervisor, this machine and its own host.
    if (!port_ || (cid && (*cid < 3 || *cid == UINT32_MAX))) {
      throw UsageError(
          "'" + address +
          "' is no guest's address; give vsock:CID[:PORT] with a CID from 3, or vsock:PATH[:PORT]");
    }
    if (cid) cid_ = VsockCid{*cid};
  }

  std::string name_;
  std::string place_;
  std::optional<VsockCid> cid_;
  std::optional<uint32_t> port_;
  std::optional<QmpMonitor> monitor_;

  // Only the worker's jobs touch these.
  SocketPeer peer_;
  Pid owner_ = kNoPid;
  int searches_left_ = 0;

  Worker worker_;
};

}  // namespace

Task<std::unique_ptr<Vm>> open_socket_vm(EventLoop& loop, const std::string& name,
                                         const std::string& address) {
  if (!address.starts_with("unix:") && !address.starts_with("vsock:")) co_return nullptr;
  auto vm = std::make_unique<SocketVm>(loop, name, address);
  co_await vm->open();
  co_return vm;
}

}  // namespace hvtrace
