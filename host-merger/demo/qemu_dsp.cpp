#include "demo/qemu_dsp.hpp"

#include <fcntl.h>
#include <hvtrace/dsp.h>
#include <sys/stat.h>

#include "base/error.hpp"
#include "base/installation.hpp"
#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "demo/qemu_option.hpp"

namespace hvtrace {
namespace {

constexpr const char* kQemu = "qemu-system-riscv32";
// DEMO_TRACE_OFFSET in coproc/firmware/audio.h.
constexpr off_t kTraceOffset = 0x10000;
constexpr Nanos kBootPatience = 30s;

bool has_booted(const std::string& memory) {
  const Fd file{::open(memory.c_str(), O_RDONLY | O_CLOEXEC)};
  uint32_t magic = 0;
  return ::pread(file.get(), &magic, sizeof magic, kTraceOffset) > 0 && magic == HVT_DSP_MAGIC;
}

}  // namespace

ChildOptions QemuDsp::qemu_options() const {
  std::string firmware;
  try {
    firmware = find_part("demo-firmware.elf");
    require_runnable(kQemu);
  } catch (const Error&) {
    throw Error(firmware.empty()
                    ? "the demo's firmware was not built; install the packages clang and lld, then "
                      "run `cmake build` and build again"
                    : std::string(kQemu) + " is missing; install the package qemu-system-misc");
  }
  return {.command = {kQemu, "-nodefaults", "-display", "none", "-nic", "none", "-bios", "none", "-kernel",
                      firmware, "-m", "16M", "-M", "virt,memory-backend=ram", "-object",
                      "memory-backend-file,id=ram,size=16M,share=on,mem-path=" + doubled_commas(memory())},
          .output = log_.get(),
          .errors = log_.get()};
}

QemuDsp::QemuDsp(const std::function<void()>& while_booting)
    : log_(::open((folder_ / "log").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600)), qemu_(qemu_options()) {
  for (const Nanos deadline = absolute_now() + kBootPatience; !has_booted(memory()); while_booting()) {
    if (qemu_.wait(10ms) || absolute_now() > deadline) {
      throw Error("the emulated DSP did not start: " + printable(read_line(folder_ / "log")));
    }
  }
}

std::string QemuDsp::trace_region() const { return memory() + "@" + std::to_string(kTraceOffset); }

void QemuDsp::share_memory(Account account) const {
  if (::chmod(folder_.path().c_str(), 0711) != 0 ||
      ::chown(memory().c_str(), account.uid, account.gid) != 0) {
    throw_errno("cannot share '" + memory() + "'");
  }
}

}  // namespace hvtrace
