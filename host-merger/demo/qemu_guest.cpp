#include "demo/qemu_guest.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/error.hpp"
#include "base/installation.hpp"
#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "demo/qemu_option.hpp"
#include "wire/messages.hpp"

namespace hvtrace {
namespace {

// What vm-images/init prints when it is done.
constexpr std::string_view kReady = "hvtrace guest is up";
// A guest that boots under KVM at all takes about a second.
constexpr Nanos kKvmPatience = 6s;
constexpr Nanos kEmulationPatience = 300s;

std::string last_line(std::string_view text) {
  const auto lines = split(text, "\r\n");
  return lines.empty() ? "it said nothing" : std::string(lines.back());
}

}  // namespace

GuestImage::GuestImage(const std::string& folder, const std::vector<std::string>& arguments)
    : GuestImage(folder) {
  ChildOptions build{.command = {find_part("vm-images/build-guest"), "--output", folder, "--cache",
                                 cache_folder(), "--file",
                                 find_program("hvtrace-agent") + "=/bin/hvtrace-agent"}};
  build.command.insert(build.command.end(), arguments.begin(), arguments.end());
  build.helper = false;
  const Finished built = run_and_capture(build);
  if (built.status != 0) throw Error("cannot build the guest: " + last_line(built.errors));
}

QemuGuest::QemuGuest(const GuestImage& image, const QemuOptions& options) {
  // /dev/kvm can be there, in a VM, and still hang every guest. Only a boot tells, so the answer is kept for
  // as long as the host runs this kernel.
  const std::string verdict = cache_folder() + "/kvm-fails-on";
  const std::string host = read_line("/proc/version");
  if (options.accelerator == Accelerator::kBest && ::access("/dev/kvm", R_OK | W_OK) == 0 &&
      read_line(verdict) != host) {
    uses_kvm_ = true;
    if (boot(image, options, kKvmPatience)) return;
  }
  const bool kvm_failed = std::exchange(uses_kvm_, options.accelerator == Accelerator::kKvm);
  if (!boot(image, options, kEmulationPatience)) {
    throw Error("the guest did not boot: " +
                last_line(console() + read_file(folder_ / "qemu.log").value_or("")));
  }
  if (kvm_failed) write_file(verdict, host + "\n");
}

std::string QemuGuest::agent_socket() const { return socket_of(wire::kAgentPortName); }

void QemuGuest::share_port(std::string_view port, Account account) const {
  for (const std::string& name : list_folder(folder_.path())) ::chmod((folder_ / name).c_str(), 0600);
  if (::chown(socket_of(port).c_str(), account.uid, account.gid) != 0 ||
      ::chmod(folder_.path().c_str(), 0711) != 0) {
    throw_errno("cannot share the guest's port");
  }
}

bool QemuGuest::boot(const GuestImage& image, const QemuOptions& options, Nanos patience) {
  if (qemu_) qemu_->signal(SIGKILL);
  qemu_.reset();
  ::unlink((folder_ / "console").c_str());
  // Emulated, the kernel would distrust its cycle counter and fall back to a slow clock.
  const std::string kernel_arguments =
      (options.arm64 ? "console=ttyAMA0 quiet panic=-1 " : "console=ttyS0 quiet panic=-1 tsc=reliable ") +
      options.kernel_arguments;
  std::vector<std::string> command{options.arm64 ? "qemu-system-aarch64" : "qemu-system-x86_64",
                                   "-nodefaults", "-no-user-config"};
  const auto add = [&](const std::string& option, const std::string& value) {
    command.insert(command.end(), {option, value});
  };
  add("-name", "hvtrace-guest,debug-threads=on");
  add("-machine", options.arm64 ? "virt" : "pc");
  if (options.arm64) add("-cpu", "cortex-a72");
  add("-accel", uses_kvm_ ? "kvm" : "tcg");
  add("-smp", std::to_string(options.cpus));
  add("-m", std::to_string(options.memory_mib));
  add("-display", "none");
  add("-nic", "none");
  add("-kernel", image.kernel);
  add("-initrd", image.initramfs);
  add("-append", kernel_arguments);
  add("-serial", "file:" + folder_ / "console");
  add("-device", "virtio-serial-pci");
  std::vector<std::string> ports = options.ports;
  ports.emplace_back(wire::kAgentPortName);
  for (const std::string& port : ports) {
    add("-chardev", std::string("socket,server=on,wait=off,id=")
                        .append(port)
                        .append(",path=")
                        .append(doubled_commas(socket_of(port))));
    add("-device", std::string("virtserialport,chardev=").append(port).append(",name=").append(port));
  }
  command.insert(command.end(), options.extra.begin(), options.extra.end());

  const Fd nothing{::open("/dev/null", O_RDONLY | O_CLOEXEC)};
  const Fd log{::open((folder_ / "qemu.log").c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)};
  qemu_.emplace(
      ChildOptions{.command = command, .input = nothing.get(), .output = log.get(), .errors = log.get()});
  for (const Nanos deadline = absolute_now() + patience; absolute_now() < deadline && !qemu_->wait(20ms);) {
    if (console().find(kReady) != std::string::npos) return true;
    if (options.while_booting) options.while_booting();
  }
  return false;
}

}  // namespace hvtrace
