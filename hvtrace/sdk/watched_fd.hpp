#pragma once

#include <sys/stat.h>

#include "base/handles.hpp"

namespace hvtrace::sdk {

// A descriptor in somebody else's process. The program may close it, as daemons do, and get its number again
// for a file of its own, which must then be neither written nor closed.
class WatchedFd {
 public:
  WatchedFd() = default;
  explicit WatchedFd(Fd fd) { reset(std::move(fd)); }
  WatchedFd(const WatchedFd&) = delete;
  WatchedFd& operator=(const WatchedFd&) = delete;
  ~WatchedFd() { reset(); }

  const Fd& fd() const { return fd_; }
  // Safe in a signal handler.
  bool intact() const { return fd_ && identity_of(fd_) == identity_; }

  void reset(Fd fd = {}) {
    if (!intact()) fd_.release();
    fd_ = std::move(fd);
    if (fd_) identity_ = identity_of(fd_);
  }

 private:
  using Identity = std::pair<dev_t, ino_t>;

  static Identity identity_of(const Fd& fd) {
    struct stat info {};
    ::fstat(fd.get(), &info);
    return {info.st_dev, info.st_ino};
  }

  Fd fd_;
  Identity identity_;
};

}  // namespace hvtrace::sdk
