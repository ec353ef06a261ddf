#include "storage/kept_files.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/caller_rights.hpp"
#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace hvtrace {

std::optional<KeptFiles::File> KeptFiles::look_at(const std::string& path) {
  struct stat info {};
  if (::lstat(path.c_str(), &info) != 0) return std::nullopt;
  if (S_ISDIR(info.st_mode)) return File{path, info.st_dev, info.st_ino, 0, 0ns};
  if (!S_ISREG(info.st_mode)) return std::nullopt;
  return File{path, info.st_dev, info.st_ino, static_cast<uint64_t>(info.st_size),
              info.st_mtim.tv_sec * 1s + Nanos{info.st_mtim.tv_nsec}};
}

void KeptFiles::add(const std::vector<std::string>& paths) {
  const CallerRights rights;
  Set& set = sets_.emplace_back(Set{paths.front(), {}});
  const auto note = [&](const std::string& path) {
    if (const std::optional<File> file = look_at(path)) bytes_ += set.files.emplace_back(*file).bytes;
  };
  for (const std::string& path : paths) {
    note(path);
    std::error_code error;
    if (!std::filesystem::is_directory(std::filesystem::symlink_status(path, error))) continue;
    for (std::filesystem::recursive_directory_iterator entry(path, error), end; entry != end;
         entry.increment(error))
      note(entry->path());
  }
  std::reverse(set.files.begin(), set.files.end());
}

// What somebody has moved, changed or replaced is no longer the session's.
void KeptFiles::forget_changed() {
  for (Set& set : sets_) {
    std::erase_if(set.files, [&](const File& file) {
      const bool changed = look_at(file.path) != file;
      bytes_ -= changed ? file.bytes : 0;
      return changed;
    });
  }
  std::erase_if(sets_, [](const Set& set) { return set.files.empty(); });
}

void KeptFiles::trim(uint64_t writing, const std::string& in_use) {
  if (sets_.empty() || bytes_ + writing <= limit_) return;
  const CallerRights rights;
  forget_changed();
  for (auto set = sets_.begin(); set != sets_.end() && bytes_ + writing > limit_;) {
    if (set->name == in_use || (writing == 0 && set + 1 == sets_.end())) {
      ++set;
      continue;
    }
    for (const File& file : set->files) {
      // A folder stays if somebody has put a file in it.
      if (::remove(file.path.c_str()) != 0 && errno != ENOTEMPTY)
        warn("--keep cannot remove '" + file.path + "': " + errno_text());
      bytes_ -= file.bytes;
    }
    set = sets_.erase(set);
    ++removed_;
  }
  if (sets_.size() == 1 && bytes_ > limit_ && !std::exchange(warned_of_size_, true)) {
    warn("'" + sets_.back().name + "' alone takes more than --keep " + format_size(limit_) +
         ", and stays until the next; raise --keep, or lower --size");
  }
}

}  // namespace hvtrace
