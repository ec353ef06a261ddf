// Finds the cgroups that may have been given a CPU quota, with no polling of those that have none.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include "base/handles.hpp"
#include "base/units.hpp"
#include "sources/facts/mounts.hpp"

namespace hvtrace {

// Where the hierarchy with the CPU controller is mounted.
struct CgroupTree {
  // Prefers version 1, since version 2 lacks the controller while that has it. Nothing if neither is mounted.
  static std::optional<CgroupTree> among(const std::vector<Mount>& mounts);

  std::string folder;
  std::string root;  // The path of the cgroup that `folder` is, or empty for "/".
  bool version_1 = false;

  const char* quota_file() const { return version_1 ? "cpu.cfs_quota_us" : "cpu.max"; }
  bool operator==(const CgroupTree&) const = default;
};

// It walks the tree once, a part with each call, and has inotify watch every folder. After that a call costs
// one poll(2), until a cgroup is made, a quota is written or the mounts change. If inotify cannot cover the
// tree, it walks again every few seconds.
class CgroupWatch {
 public:
  static constexpr size_t kMaxFolders = 16'384;
  static constexpr size_t kVisitsForACall = 256;

  // `mounts` is a file like /proc/self/mountinfo.
  explicit CgroupWatch(std::string mounts) : mounts_path_(std::move(mounts)) {}

  // The cgroups whose quota should be read, as paths below the tree's folder: "" or "/a/b".
  std::vector<std::string> take_news(Nanos now);
  // As of the last take_news().
  const std::optional<CgroupTree>& tree() const { return tree_; }
  // Stops watching. The next take_news() begins a new walk.
  void rest();

 private:
  void find_tree();
  void forget_folders();
  void begin_walk();
  void enqueue(std::string path);
  void read_changes();
  void visit(const std::string& path);

  std::string mounts_path_;
  Fd mounts_;  // Open while it watches.
  // Closing it waits for a grace period in the kernel, so it is kept between recordings.
  Fd inotify_;
  std::optional<CgroupTree> tree_;
  std::map<int, std::string> watched_;  // By inotify's number.
  std::deque<std::string> to_visit_;
  std::vector<std::string> news_;
  bool covered_ = true;  // Whether every folder that was met is watched.
  Nanos walked_at_{};
};

}  // namespace hvtrace
