// In a guest: makes a fence on vgem, has a child wait for it for 200 ms, and signals it.
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <thread>

#include "check/workload.hpp"

namespace {

// The kernel's interface, for which Debian has headers only in libdrm-dev.
struct Version {
  std::array<int, 3> numbers;
  size_t name_size;
  char* name;
  std::array<size_t, 4> more;
};
struct DumbBuffer {
  uint32_t height, width, bits, flags, handle, pitch;
  uint64_t size;
};
struct SharedBuffer {
  uint32_t handle, flags;
  int fd;
};
struct AttachedFence {
  uint32_t handle, writes, fence, unused;
};
struct SignalledFence {
  uint32_t fence, flags;
};

int open_vgem() {
  for (const char* path : {"/dev/dri/card0", "/dev/dri/card1"}) {
    const int card = ::open(path, O_RDWR);
    std::array<char, 16> name{};
    Version version{{}, name.size() - 1, name.data()};
    if (::ioctl(card, _IOWR('d', 0x00, Version), &version) == 0 && name.data() == std::string("vgem"))
      return card;
  }
  throw std::runtime_error("there is no vgem");
}

}  // namespace

int main() {
  const int card = open_vgem();
  DumbBuffer buffer{16, 16, 32};
  REQUIRE(::ioctl(card, _IOWR('d', 0xb2, DumbBuffer), &buffer));
  AttachedFence attached{buffer.handle, 1};
  REQUIRE(::ioctl(card, _IOWR('d', 0x41, AttachedFence), &attached));
  SharedBuffer shared{buffer.handle, O_RDWR};
  REQUIRE(::ioctl(card, _IOWR('d', 0x2d, SharedBuffer), &shared));
  std::array<int, 2> ready{};
  REQUIRE(::pipe(ready.data()));
  char byte = 0;
  if (::fork() == 0) {
    ::prctl(PR_SET_NAME, "viewer");
    const dma_buf_sync read{DMA_BUF_SYNC_START | DMA_BUF_SYNC_READ};
    return ::write(ready[1], &byte, 1) == 1 ? ::ioctl(shared.fd, DMA_BUF_IOCTL_SYNC, &read) : 1;
  }
  REQUIRE(::read(ready[0], &byte, 1) - 1);
  std::this_thread::sleep_for(std::chrono::milliseconds{200});
  SignalledFence signalled{attached.fence};
  REQUIRE(::ioctl(card, _IOW('d', 0x42, SignalledFence), &signalled));
  int status = 0;
  ::wait(&status);
  return status == 0 ? 0 : 1;
}
