// A real guest with a disk, and programs of the host that can crowd its core.
#pragma once

#include <sched.h>

#include <filesystem>
#include <list>

#include "vm/guests.hpp"

namespace hvtrace::test {

class HoggedGuest {
 public:
  static constexpr const char* kHog = "cruncher";

  HoggedGuest()
      : guest(test_image(folder_, {"--module", "virtio_blk", "--file",
                                   built("tests/disk-requests") + "=/bin/disk-requests"}),
              with_disk()) {}

  // The guest then wants its CPU all the time, and gets about a quarter of it.
  void start_hog() {
    guest.shell("sh -c 'while :; do :; done' >/dev/null 2>&1 &");
    const std::string core = std::to_string(::sched_getcpu());
    run({"taskset", "--all-tasks", "--cpu-list", "--pid", core,
         std::to_string(raw(guest.qemu.process().pid()))});
    std::filesystem::copy_file("/bin/sh", folder_ / kHog);
    while (hogs_.size() < 3)
      hogs_.emplace_back(Words{"taskset", "--cpu-list", core, folder_ / kHog, "-c", "while :; do :; done"});
  }
  // One at a time, for a second. Returns whether that went well.
  bool read_disk() const { return guest.shell("disk-requests /dev/vda 1").status == 0; }
  void limit_disk(int requests_a_second) const {
    guest.qmp("block_set_io_throttle",
              R"({"device":"vda","bps":0,"bps_rd":0,"bps_wr":0,"iops_rd":0,"iops_wr":0,"iops":)" +
                  std::to_string(requests_a_second) + "}");
  }

 private:
  QemuOptions with_disk() const {
    write_file(folder_ / "disk", std::string(size_t{1} << 20, 'x'));
    return {.extra = {"-drive", "if=virtio,id=vda,format=raw,cache=none,file=" + folder_ / "disk"}};
  }

  TempFolder folder_;
  std::list<Background> hogs_;

 public:
  TestGuest guest;
};

}  // namespace hvtrace::test
