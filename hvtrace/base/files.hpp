// Small files, folders and whole writes.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/handles.hpp"

namespace hvtrace {

// These three leave errno set on failure.
std::optional<std::string> read_file(const std::string& path);
bool write_file(const std::string& path, std::string_view text);
bool write_all(int fd, std::string_view bytes);

// A one-line file such as those of /proc and /sys, without its newline. Empty on failure.
std::string read_line(const std::string& path);

// The names in a folder, sorted. Empty on failure.
std::vector<std::string> list_folder(const std::string& path);

// Whether no user but root could change where this path leads, as far as it exists. In a folder such as /tmp,
// others can change only what is theirs.
bool only_root_controls(const std::string& path);

// A new folder that only its owner can list, removed with all that it holds. It is in $TMPDIR or /tmp; root
// passes over a $TMPDIR that another user controls.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return path_ + "/" + std::string(name); }

 private:
  std::string path_;
};

}  // namespace hvtrace
