#include "sources/facts/cgroup_watch.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/inotify.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/text.hpp"

namespace hvtrace {
namespace {

constexpr Nanos kWalkPeriod = 3s;

}  // namespace

std::optional<CgroupTree> CgroupTree::among(const std::vector<Mount>& mounts) {
  std::optional<CgroupTree> found;
  for (const Mount& mount : mounts) {
    const auto options = split(mount.options, ",");
    const bool version_1 =
        mount.type == "cgroup" && std::find(options.begin(), options.end(), "cpu") != options.end();
    if (version_1 || (mount.type == "cgroup2" && !found))
      found = CgroupTree{mount.place, mount.root == "/" ? "" : mount.root, version_1};
    if (version_1) break;
  }
  return found;
}

void CgroupWatch::forget_folders() {
  for (const auto& [number, path] : std::exchange(watched_, {})) ::inotify_rm_watch(inotify_.get(), number);
  to_visit_.clear();
}

void CgroupWatch::rest() {
  forget_folders();
  mounts_.reset();
  tree_.reset();
}

void CgroupWatch::begin_walk() {
  covered_ = true;
  to_visit_.assign(1, "");
}

void CgroupWatch::find_tree() {
  const std::optional<CgroupTree> found = CgroupTree::among(read_mounts(mounts_path_));
  if (std::exchange(tree_, found) == found) return;
  forget_folders();
  if (!tree_) return;
  if (!inotify_) inotify_.reset(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  begin_walk();
}

void CgroupWatch::enqueue(std::string path) {
  if (to_visit_.size() < kMaxFolders) {
    to_visit_.push_back(std::move(path));
  } else {
    covered_ = false;
  }
}

// The watch comes before the reading, so a change is seen by one or the other.
void CgroupWatch::visit(const std::string& path) {
  const std::string folder = tree_->folder + path;
  const int number = watched_.size() < kMaxFolders
                         ? ::inotify_add_watch(inotify_.get(), folder.c_str(),
                                               IN_MODIFY | IN_CREATE | IN_DELETE | IN_MOVED_TO | IN_ONLYDIR)
                         : -1;
  if (number >= 0) watched_[number] = path;
  const Owned<DIR, ::closedir> entries{::opendir(folder.c_str())};
  if (!entries) return;
  covered_ &= number >= 0;
  news_.push_back(path);
  while (const dirent* entry = ::readdir(entries.get())) {
    const std::string_view name = entry->d_name;
    if (entry->d_type == DT_DIR && name != "." && name != "..") enqueue(path + "/" + entry->d_name);
  }
}

void CgroupWatch::read_changes() {
  std::array<char, size_t{32} << 10> buffer;
  const ssize_t got = ::read(inotify_.get(), buffer.data(), buffer.size());
  std::vector<std::string> removed;
  inotify_event event{};
  for (ssize_t at = 0; at < got; at += static_cast<ssize_t>(sizeof event + event.len)) {
    std::memcpy(&event, buffer.data() + at, sizeof event);
    const std::string name = event.len > 0 ? buffer.data() + at + sizeof event : "";
    if ((event.mask & IN_Q_OVERFLOW) != 0) begin_walk();
    const auto folder = watched_.find(event.wd);
    if (folder == watched_.end()) continue;
    if ((event.mask & IN_IGNORED) != 0) {
      watched_.erase(folder);
    } else if ((event.mask & IN_ISDIR) != 0) {
      if ((event.mask & IN_DELETE) != 0) {
        removed.push_back(folder->second + "/" + name);
      } else {
        enqueue(folder->second + "/" + name);
      }
    } else if (name == tree_->quota_file()) {
      news_.push_back(folder->second);
    }
  }
  if (removed.empty()) return;
  // A watch on a cgroup outlives it. One that has been made again is still to be visited.
  std::sort(removed.begin(), removed.end());
  std::erase_if(watched_, [&](const auto& entry) {
    const bool gone = std::binary_search(removed.begin(), removed.end(), entry.second);
    if (gone) ::inotify_rm_watch(inotify_.get(), entry.first);
    return gone;
  });
}

std::vector<std::string> CgroupWatch::take_news(Nanos now) {
  if (!mounts_) {
    mounts_.reset(::open(mounts_path_.c_str(), O_RDONLY | O_CLOEXEC));
    find_tree();
  }
  std::array<pollfd, 2> files{{{mounts_.get(), POLLPRI, 0}, {inotify_.get(), POLLIN, 0}}};
  ::poll(files.data(), files.size(), 0);
  if (files[0].revents != 0) find_tree();
  if (!tree_) return {};
  if (files[1].revents != 0) read_changes();
  if (!covered_ && to_visit_.empty() && now - walked_at_ > kWalkPeriod) begin_walk();
  for (size_t visits = 0; visits < kVisitsForACall && !to_visit_.empty(); ++visits) {
    const std::string path = std::move(to_visit_.front());
    to_visit_.pop_front();
    visit(path);
    walked_at_ = now;
  }
  return std::exchange(news_, {});
}

}  // namespace hvtrace
