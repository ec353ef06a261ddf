// Cgroups of the incidents' own, of either version.
#pragma once

#include <optional>

#include "support/programs.hpp"

namespace hvtrace::test {

// All members throw Error.
class Cgroup {
 public:
  // `path` is from the root of the hierarchy that has the cpu controller. A `weight` of 1 is the usual one.
  Cgroup(std::string path, int weight);

  const std::string& path() const { return path_; }
  std::string folder() const;
  void adopt(Pid process) const;
  void set_weight(int weight) const;
  // A `quota` of 0 is none.
  void limit_cpu(Nanos quota, Nanos period) const;
  uint64_t throttled_periods() const;
  void set(const std::string& file, const std::string& value) const;

 private:
  std::string path_;
};

// A cgroup for others to be made in. With this object, or with this process however it ends, they are all
// removed and their processes killed. That ends a QEMU which libvirt has made a daemon of, too.
class CgroupTree {
 public:
  explicit CgroupTree(int weight);
  ~CgroupTree();

  Cgroup add(const std::string& name, int weight) const { return {top_.path() + "/" + name, weight}; }

 private:
  Cgroup top_;
  Fd alive_;  // The janitor waits for the end of this pipe.
  std::optional<Child> janitor_;
};

// Writes a file of the kernel's. Throws Error.
void write_setting(const std::string& path, const std::string& value);

}  // namespace hvtrace::test
