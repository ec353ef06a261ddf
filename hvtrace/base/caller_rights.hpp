// Acting on files as the user who ran sudo.
#pragma once

#include <sys/types.h>

#include <vector>

namespace hvtrace {

// While one lives, its thread has the caller's user, group and groups, and no capability. Other threads stay
// root. Start no thread or process meanwhile: it would keep these rights. Without sudo, inside another, or in
// a shell from sudo that works in a folder of root's, it does nothing.
class CallerRights {
 public:
  // Throws Error.
  CallerRights();
  CallerRights(const CallerRights&) = delete;
  CallerRights& operator=(const CallerRights&) = delete;
  // Leaves errno as it is.
  ~CallerRights();

 private:
  void restore() const;

  bool taken_ = false;
  gid_t own_group_ = 0;
  std::vector<gid_t> own_groups_;
  // The kernel resets these two at each change of user.
  int death_signal_ = 0;
  bool dumpable_ = false;
};

}  // namespace hvtrace
