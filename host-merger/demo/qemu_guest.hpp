// A small Linux guest under QEMU, with the agent in it: for the demo, and for tests.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/child.hpp"
#include "base/files.hpp"

namespace hvtrace {

struct GuestImage {
  // Builds it in `folder` with vm-images/build-guest, whose further `arguments` add files and modules.
  GuestImage(const std::string& folder, const std::vector<std::string>& arguments);

  // One that is there already.
  explicit GuestImage(const std::string& folder)
      : kernel(folder + "/vmlinuz"), initramfs(folder + "/initramfs") {}

  std::string kernel;
  std::string initramfs;
};

enum class Accelerator : uint8_t { kBest, kKvm, kEmulation };

struct QemuOptions {
  int cpus = 1;
  int memory_mib = 256;
  std::vector<std::string> ports{};  // Virtio-serial ports, beside the agent's.
  std::string kernel_arguments{};
  std::vector<std::string> extra{};
  Accelerator accelerator = Accelerator::kBest;
  std::function<void()> while_booting{};  // Called often. It may throw, to give up.
  bool arm64 = false;                     // Of the guest. It then needs Accelerator::kEmulation.
};

// It has no network and no disk. QEMU is killed with this object, or with the thread that made it.
class QemuGuest {
 public:
  // Returns once the guest has started its programs. Throws Error.
  QemuGuest(const GuestImage& image, const QemuOptions& options);

  // The host's end of a port.
  std::string socket_of(std::string_view port) const { return folder_ / port; }
  std::string agent_socket() const;
  // Lets another user connect to one port.
  void share_port(std::string_view port, Account account) const;
  std::string console() const { return read_file(folder_ / "console").value_or(""); }
  bool uses_kvm() const { return uses_kvm_; }
  Child& process() { return *qemu_; }

 private:
  bool boot(const GuestImage& image, const QemuOptions& options, Nanos patience);

  TempFolder folder_;
  std::optional<Child> qemu_;
  bool uses_kvm_ = false;
};

}  // namespace hvtrace
