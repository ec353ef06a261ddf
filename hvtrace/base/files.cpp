#include "base/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/error.hpp"

namespace hvtrace {

std::optional<std::string> read_file(const std::string& path) {
  const Fd file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  if (!file) return std::nullopt;
  std::string text;
  std::array<char, 8192> buffer;
  while (true) {
    const ssize_t got = TEMP_FAILURE_RETRY(::read(file.get(), buffer.data(), buffer.size()));
    if (got < 0) return std::nullopt;
    if (got == 0) return text;
    text.append(buffer.data(), static_cast<size_t>(got));
  }
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = TEMP_FAILURE_RETRY(::write(fd, bytes.data(), bytes.size()));
    if (sent < 0) return false;
    bytes.remove_prefix(static_cast<size_t>(sent));
  }
  return true;
}

bool write_file(const std::string& path, std::string_view text) {
  const Fd file{::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644)};
  return file && write_all(file.get(), text);
}

std::string read_line(const std::string& path) {
  const std::string text = read_file(path).value_or("");
  return text.substr(0, text.find('\n'));
}

std::vector<std::string> list_folder(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  std::sort(names.begin(), names.end());
  return names;
}

bool only_root_controls(const std::string& path) {
  std::error_code error;
  std::filesystem::path walked;
  for (const std::filesystem::path& name : std::filesystem::absolute(path, error)) {
    walked /= name;
    struct stat info {};
    if (::lstat(walked.c_str(), &info) != 0) return errno == ENOENT;
    if (info.st_uid != 0) return false;
    if (S_ISLNK(info.st_mode)) {
      // The first test finds a loop, which the second would follow for ever.
      if (::access(walked.c_str(), F_OK) != 0 ||
          !only_root_controls(walked.parent_path() / std::filesystem::read_symlink(walked, error)))
        return false;
      continue;
    }
    const bool shared = (info.st_mode & S_IWOTH) != 0 || ((info.st_mode & S_IWGRP) != 0 && info.st_gid != 0);
    if (shared && (info.st_mode & S_ISVTX) == 0) return false;
  }
  return !error;
}

TempFolder::TempFolder() {
  const char* parent = std::getenv("TMPDIR");
  const bool usable = parent != nullptr && *parent != 0 && (::geteuid() != 0 || only_root_controls(parent));
  path_ = std::string(usable ? parent : "/tmp") + "/hvtrace-XXXXXX";
  if (::mkdtemp(path_.data()) == nullptr) {
    throw_errno("cannot make a temporary folder", "set TMPDIR to a writable folder");
  }
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace hvtrace
