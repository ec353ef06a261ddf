#include "base/caller_rights.hpp"

#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstdlib>

#include "base/assert.hpp"
#include "base/child.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"

namespace hvtrace {
namespace {

// These are bare system calls, because the C library's would change every thread. setfsuid would not be
// enough: it leaves most capabilities, and /proc/sys judges by the effective user.
bool set_thread_user(uid_t user) { return ::syscall(SYS_setresuid, -1, user, -1) == 0; }
bool set_thread_group(gid_t group) { return ::syscall(SYS_setresgid, -1, group, -1) == 0; }
bool set_thread_groups(const std::vector<gid_t>& groups) {
  return ::syscall(SYS_setgroups, groups.size(), groups.data()) == 0;
}

// Asks `id`, because the static agent links this library too, and cannot use the name service.
std::vector<gid_t> look_up_groups(const Account& caller) {
  std::vector<gid_t> groups{caller.gid};
  const Finished listed = run_and_capture({.command = {"id", "-G", std::to_string(caller.uid)}});
  for (const std::string_view word : split(listed.output, " \n")) {
    if (const auto group = parse_integer<gid_t>(word)) groups.push_back(*group);
  }
  return groups;
}

// As after `sudo -i`. The caller can do all that root can, and their own rights would reach nothing there.
bool is_in_roots_shell_and_folder() {
  const char* const command = std::getenv("SUDO_COMMAND");
  struct stat folder {};
  if (command == nullptr || ::stat(".", &folder) != 0 || folder.st_uid != 0 ||
      (folder.st_mode & S_IWOTH) != 0)
    return false;
  const std::string shells = read_file("/etc/shells").value_or("");
  return std::ranges::count(split(shells, "\n"), command) > 0;
}

}  // namespace

CallerRights::CallerRights() {
  const std::optional<Account> caller = sudo_caller();
  if (!caller || is_in_roots_shell_and_folder()) return;
  static const std::vector<gid_t> kGroups = look_up_groups(*caller);
  own_group_ = ::getegid();
  own_groups_.resize(static_cast<size_t>(::getgroups(0, nullptr)));
  HVTRACE_ASSERT(::getgroups(static_cast<int>(own_groups_.size()), own_groups_.data()) >= 0);
  ::prctl(PR_GET_PDEATHSIG, &death_signal_);
  dumpable_ = ::prctl(PR_GET_DUMPABLE) == 1;

  const bool has_groups = set_thread_groups(kGroups);
  taken_ = has_groups && set_thread_group(caller->gid) && set_thread_user(caller->uid);
  if (taken_) return;
  const std::string cause = errno_text();
  if (has_groups) restore();
  throw Error("cannot act as user " + std::to_string(caller->uid) + ", who ran sudo: " + cause +
              "; unset SUDO_UID to write as root");
}

CallerRights::~CallerRights() {
  const int code = errno;
  if (taken_) restore();
  errno = code;
}

void CallerRights::restore() const {
  HVTRACE_ASSERT(set_thread_user(0) && set_thread_group(own_group_) && set_thread_groups(own_groups_));
  ::prctl(PR_SET_PDEATHSIG, death_signal_);
  if (dumpable_) ::prctl(PR_SET_DUMPABLE, 1);
}

}  // namespace hvtrace
