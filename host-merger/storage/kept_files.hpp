// The limit of --keep on a session's snapshots and rotated files.
#pragma once

#include <sys/types.h>

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"

namespace hvtrace {

// It removes only files that it was told of, and only while they are as they were then. One thread at a time
// may call it.
class KeptFiles {
 public:
  explicit KeptFiles(uint64_t limit) : limit_(limit) {}

  // Files or folders that have just been finished, and that stay or go together.
  void add(const std::vector<std::string>& paths);
  // Removes the oldest until they fit beside `writing`, the bytes of files that are not finished. With no
  // such files, the newest stay. So do those whose first path is `in_use`.
  void trim(uint64_t writing = 0, const std::string& in_use = {});
  uint64_t removed() const { return removed_; }

 private:
  struct File {
    std::string path;
    dev_t device;
    ino_t inode;
    uint64_t bytes;  // 0 for a folder.
    Nanos modified;  // Likewise.

    bool operator==(const File&) const = default;
  };
  struct Set {
    std::string name;
    std::vector<File> files;  // A folder comes after what it holds.
  };

  static std::optional<File> look_at(const std::string& path);
  void forget_changed();

  uint64_t limit_;
  std::deque<Set> sets_;
  uint64_t bytes_ = 0;
  uint64_t removed_ = 0;
  bool warned_of_size_ = false;
};

}  // namespace hvtrace
