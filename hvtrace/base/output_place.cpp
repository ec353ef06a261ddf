#include "base/output_place.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <array>
#include <climits>
#include <cstdio>
#include <deque>

#include "base/caller_rights.hpp"
#include "base/text.hpp"

namespace hvtrace {
namespace {

constexpr int kMaxLinks = 40;  // As in the kernel.

struct stat status_of(const Fd& file) {
  struct stat info {};
  if (::fstat(file.get(), &info) != 0) throw_errno("cannot examine an output", "check the disk");
  return info;
}

bool is_one_inode(const struct stat& a, const struct stat& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

// Empty on failure.
std::string link_target(int folder, const char* name) {
  std::array<char, PATH_MAX> target{};
  const ssize_t length = ::readlinkat(folder, name, target.data(), target.size());
  return {target.data(), length < 0 ? 0 : static_cast<size_t>(length)};
}

// In a user namespace, the machine's root has another number, which /proc shows.
bool is_root(uid_t user) {
  struct stat proc {};
  return user == 0 || (::stat("/proc", &proc) == 0 && proc.st_uid == user);
}

// The real user stays root while a thread has the caller's rights.
bool is_privileged() { return ::getuid() == 0 || ::geteuid() == 0; }

bool others_can_write(const struct stat& folder) {
  const bool own = folder.st_uid == ::geteuid() || is_root(folder.st_uid);
  return !own || (folder.st_mode & (S_IWGRP | S_IWOTH)) != 0;
}

[[noreturn]] void fail_to_open(const std::string& path) {
  const bool denied_to_caller = errno == EACCES && ::getuid() == 0 && ::geteuid() != 0;
  throw_errno("cannot write '" + path + "'",
              denied_to_caller ? "under sudo, outputs are opened as user " + std::to_string(::geteuid()) +
                                     ", so choose a place that this user can write to, or unset SUDO_UID"
                               : "choose a file in a folder that you can write to");
}

[[noreturn]] void refuse_output(const std::string& path, const std::string& cause) {
  throw Error("cannot write '" + path + "': " + cause + "; remove it, or give the output another name");
}

[[noreturn]] void refuse_old_output(const std::string& path) {
  throw OutputTaken("'" + path + "' exists already; give the output another name");
}

// With a second name, a file of ours could be any, which another user has linked into a folder of theirs.
// They could also remove that link once we have opened it, so the name must outlast the count. Renaming it to
// itself changes nothing, but waits for a removal that is under way.
bool has_one_name(const OutputPlace& place, const Fd& entry) {
  if (status_of(entry).st_nlink != 1) return false;
  ::renameat(place.folder->get(), place.name.c_str(), place.folder->get(), place.name.c_str());
  return !link_target(AT_FDCWD, descriptor_path(entry).c_str()).ends_with(" (deleted)");
}

// `entry` is the link, file or folder at `place`.
void require_trusted(const OutputPlace& place, const Fd& entry) {
  const struct stat info = status_of(entry);
  const struct stat folder = status_of(*place.folder);
  if (!is_privileged() && ((folder.st_mode & S_IWOTH) == 0 || info.st_uid == folder.st_uid)) return;

  const bool is_link = S_ISLNK(info.st_mode);
  const std::string subject = is_link ? "the link '" + place.name + "'" : "it";
  // Only root makes devices. A regular file of root's that the caller may write is one that others may read.
  const bool from_root = S_ISCHR(info.st_mode) || S_ISBLK(info.st_mode) || is_root(info.st_uid);
  if (info.st_uid != ::geteuid() && (S_ISREG(info.st_mode) || !from_root))
    refuse_output(place.path, subject + " belongs to another user (" + std::to_string(info.st_uid) + ")");
  if (place.is_proc_link || S_ISDIR(info.st_mode) || !others_can_write(folder)) return;
  if (!has_one_name(place, entry))
    refuse_output(place.path, subject + " is a hard link, in a folder that another user can change");
}

// Of a descriptor that hvtrace was given for writing. All its own are closed on exec. Empty if there is none.
std::string inherited_path(const OutputPlace& place) {
  const int number = place.is_proc_link ? parse_integer<int>(place.name).value_or(-1) : -1;
  struct stat given {};
  struct stat named {};
  const bool is_given = ::fcntl(number, F_GETFD) == 0 && (::fcntl(number, F_GETFL) & O_ACCMODE) != O_RDONLY &&
                        ::fstat(number, &given) == 0 &&
                        ::fstatat(place.folder->get(), place.name.c_str(), &named, 0) == 0;
  return is_given && is_one_inode(given, named) ? "/proc/self/fd/" + std::to_string(number) : "";
}

Fd open_at(const OutputPlace& place, int flags) {
  flags |= O_CLOEXEC | O_NOCTTY | (place.is_proc_link ? 0 : O_NOFOLLOW);
  return Fd{::openat(place.folder->get(), place.name.c_str(), flags, 0600)};
}

bool is_in_proc(const Fd& file) {
  struct statfs system {};
  return ::fstatfs(file.get(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

// Puts the names of `path` before those that are left to walk.
void begin_walk(std::string_view path, OutputPlace& place, std::deque<std::string>& left) {
  if (path.empty()) {
    errno = ENOENT;
    fail_to_open(place.path);
  }
  if (path.ends_with('/')) left.emplace_front(".");
  const std::vector<std::string_view> names = split(path, "/");
  left.insert(left.begin(), names.begin(), names.end());
  if (place.folder && !path.starts_with('/')) return;
  place.folder = std::make_shared<Fd>(::open(path.starts_with('/') ? "/" : ".", O_PATH | O_CLOEXEC));
  if (!*place.folder) fail_to_open(place.path);
}

}  // namespace

OutputPlace find_place(const std::string& path) { return find_place(path, path); }

OutputPlace find_place(const std::string& stand_in, const std::string& path) {
  const CallerRights rights;
  OutputPlace place{path, nullptr, {}};
  std::deque<std::string> left;
  begin_walk(stand_in, place, left);
  for (int links = 0;;) {
    place.name = std::move(left.front());
    place.is_proc_link = false;
    left.pop_front();
    // Only with O_DIRECTORY is an automatic mount made.
    Fd entry = open_at(place, O_PATH | O_DIRECTORY);
    if (!entry && errno == ENOTDIR) entry = open_at(place, O_PATH);
    if (!entry && errno == ENOENT && left.empty()) return place;
    if (!entry) fail_to_open(path);

    if (S_ISLNK(status_of(entry).st_mode)) {
      place.is_proc_link = is_in_proc(entry);
      require_trusted(place, entry);
      errno = ELOOP;
      if (++links > kMaxLinks) fail_to_open(path);
      if (!place.is_proc_link) {
        begin_walk(link_target(entry.get(), ""), place, left);
        continue;
      }
      entry = open_at(place, O_PATH);
      if (!entry) fail_to_open(path);
    }
    if (left.empty()) return place;
    place.folder = std::make_shared<Fd>(std::move(entry));
  }
}

OpenedOutput open_output_file(const OutputPlace& place, OldOutput old) {
  // Whoever started hvtrace has opened it already. Under sudo it may be root's terminal.
  if (const std::string given = inherited_path(place); !given.empty() && old == OldOutput::kOverwrite) {
    Fd file{::open(given.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY)};
    if (!file) fail_to_open(place.path);
    return {.fd = std::move(file), .inherited = true};
  }
  const CallerRights rights;
  if (Fd file = open_at(place, O_WRONLY | O_CREAT | O_EXCL)) return {.fd = std::move(file), .created = true};
  if (errno != EEXIST) fail_to_open(place.path);
  if (old == OldOutput::kRefuse) refuse_old_output(place.path);

  // Opening a named pipe waits for its reader, so a stranger's is refused first.
  const Fd seen = open_at(place, O_PATH);
  if (!seen) fail_to_open(place.path);
  require_trusted(place, seen);
  Fd file = open_at(place, O_WRONLY);
  if (!file) fail_to_open(place.path);
  require_trusted(place, file);
  return {std::move(file)};
}

OpenedOutput open_output_folder(const OutputPlace& place, OldOutput old) {
  const CallerRights rights;
  const bool created = ::mkdirat(place.folder->get(), place.name.c_str(), 0700) == 0;
  if (!created && errno != EEXIST) fail_to_open(place.path);
  if (!created && old == OldOutput::kRefuse) refuse_old_output(place.path);
  Fd folder = open_at(place, O_RDONLY | O_DIRECTORY);
  if (!folder) fail_to_open(place.path);
  // Some file systems give all that is new one owner. Each file in the folder is judged by itself anyway.
  if (!created) require_trusted(place, folder);
  return {.fd = std::move(folder), .created = created};
}

void OutputPlace::remove(const Fd& file) const noexcept {
  try {
    const CallerRights rights;
    struct stat named {};
    if (::fstatat(folder->get(), name.c_str(), &named, AT_SYMLINK_NOFOLLOW) == 0 &&
        is_one_inode(named, status_of(file)))
      ::unlinkat(folder->get(), name.c_str(), S_ISDIR(named.st_mode) ? AT_REMOVEDIR : 0);
  } catch (const Error&) {
    // It stays.
  }
}

std::string descriptor_path(const Fd& file) { return "/proc/self/fd/" + std::to_string(file.get()); }

std::string present_path(const Fd& file) {
  const std::string path = link_target(AT_FDCWD, descriptor_path(file).c_str());
  // NFS renames an open file instead of deleting it.
  const bool deleted = path.ends_with(" (deleted)") || path.substr(path.rfind('/') + 1).starts_with(".nfs");
  return deleted ? "" : path;
}

}  // namespace hvtrace
