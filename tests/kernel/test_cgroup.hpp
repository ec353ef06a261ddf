// A cgroup of the test's own, in the hierarchy that has the CPU controller.
#pragma once

#include <sys/stat.h>

#include "base/machine_clock.hpp"
#include "sources/facts/cgroup_watch.hpp"
#include "support/needs.hpp"

#define NEEDS_CGROUPS() \
  SKIP_UNLESS(::hvtrace::test::TestCgroup().can_have_quota(), "this needs the right to make CPU cgroups")

namespace hvtrace::test {

// Declare it before the processes that join it, since only an empty one can be removed.
class TestCgroup {
 public:
  TestCgroup() : TestCgroup("/hvtrace-test-" + std::to_string(absolute_now().count())) {}
  TestCgroup(const TestCgroup& parent, const std::string& name) : TestCgroup(parent.below_ + "/" + name) {}
  TestCgroup(const TestCgroup&) = delete;
  ~TestCgroup() {
    if (made_) ::rmdir(folder().c_str());
  }

  std::string path() const { return tree_.root + below_; }
  bool can_have_quota() const { return made_ && read_file(folder() + "/" + tree_.quota_file()); }
  // In each 100 ms. 0 lifts it.
  bool set_quota(Nanos quota) const {
    const std::string none = tree_.version_1 ? "-1" : "max";
    return write_file(folder() + "/" + tree_.quota_file(), quota == 0ns ? none : std::to_string(quota / 1us));
  }
  bool add(Pid process) const { return write_file(procs(), std::to_string(raw(process))); }
  std::string procs() const { return folder() + "/cgroup.procs"; }

 private:
  explicit TestCgroup(std::string below)
      : tree_(CgroupTree::among(read_mounts()).value_or(CgroupTree{})),
        below_(std::move(below)),
        made_(!tree_.folder.empty() && ::mkdir(folder().c_str(), 0755) == 0) {}
  std::string folder() const { return tree_.folder + below_; }

  CgroupTree tree_;
  std::string below_;
  bool made_;
};

}  // namespace hvtrace::test
