#include "host_clock.hpp"

#include <fcntl.h>
#include <linux/ptp_clock.h>
#include <sys/ioctl.h>

#include "base/files.hpp"
#include "clock/wall_offset.hpp"

namespace hvtrace::agent {
namespace {

// The driver can be loaded at any time.
constexpr Nanos kSearchPause = 10s;

Fd open_kvm_clock() {
  const std::string clocks = "/sys/class/ptp/";
  for (const std::string& name : list_folder(clocks)) {
    if (read_line(clocks + name + "/clock_name") == "KVM virtual PTP")
      return Fd{::open(("/dev/" + name).c_str(), O_RDONLY | O_CLOEXEC)};
  }
  return {};
}

Nanos nanos_of(const ptp_clock_time& time) { return time.sec * 1s + Nanos{time.nsec}; }

}  // namespace

wire::ClockPair HostClock::read() {
  if (!device_ && absolute_now() >= next_search_) {
    next_search_ = absolute_now() + kSearchPause;
    device_ = open_kvm_clock();
  }
  if (!device_) return {};
  const WallOffset before = WallOffset::now();
  ptp_sys_offset_precise both{};
  if (::ioctl(device_.get(), PTP_SYS_OFFSET_PRECISE, &both) != 0) {
    device_ = {};
    return {};
  }
  const WallOffset offset = before.or_else(WallOffset::now());
  const Nanos own_wall = nanos_of(both.sys_realtime);
  return {nanos_of(both.device), own_wall - offset.most, own_wall - offset.least};
}

}  // namespace hvtrace::agent
