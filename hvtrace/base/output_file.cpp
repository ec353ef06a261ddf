#include "base/output_file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include "base/child.hpp"
#include "base/error.hpp"

namespace hvtrace {

namespace {

constexpr int kStallSeconds = 10;

// As write_all, but a descriptor that does not block, and takes nothing for long, fails with EAGAIN.
bool write_unless_stalled(int fd, std::string_view bytes, bool may_stall) {
  while (!bytes.empty()) {
    const ssize_t sent = TEMP_FAILURE_RETRY(::write(fd, bytes.data(), bytes.size()));
    if (sent < 0 && errno != EAGAIN) return false;
    pollfd room{fd, POLLOUT, 0};
    if (sent < 0 && ::poll(&room, 1, may_stall ? -1 : kStallSeconds * 1000) == 0) return false;
    bytes.remove_prefix(static_cast<size_t>(std::max<ssize_t>(sent, 0)));
  }
  return true;
}

}  // namespace

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  if (path_ == "-") {
    fd_.reset(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
    started_ = true;
    return;
  }
  fd_.reset(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  created_ = static_cast<bool>(fd_);
  if (!fd_ && errno == EEXIST) fd_.reset(::open(path_.c_str(), O_WRONLY | O_CLOEXEC));
  if (!fd_) throw_errno("cannot write '" + path_ + "'", "give -o a file in a folder that you can write to");
  ::fcntl(fd_.get(), F_SETFL, O_NONBLOCK);
  if (const auto caller = sudo_caller(); caller && created_) {
    // Some file systems have no owners; the trace is still worth having.
    [[maybe_unused]] const int ignored = ::fchown(fd_.get(), caller->uid, caller->gid);
  }
}

OutputFile::~OutputFile() {
  if (fd_ && created_ && !started_) ::unlink(path_.c_str());
}

void OutputFile::write(std::string_view bytes) {
  // EINVAL: a pipe or a device, which has nothing to cut.
  const bool emptied = std::exchange(started_, true) || ::ftruncate(fd_.get(), 0) == 0 || errno == EINVAL;
  // Standard output may be a pager's.
  if (!emptied || !write_unless_stalled(fd_.get(), bytes, path_ == "-")) {
    if (errno == EAGAIN) {
      throw Error("cannot write '" + path_ + "': it has taken nothing for " + std::to_string(kStallSeconds) +
                  " s; check the program that reads it");
    }
    if (errno == EPIPE) throw ReaderGone{};
    throw_errno("cannot write '" + path_ + "'", "free some space or choose another output");
  }
  size_ += bytes.size();
}

bool same_file(const std::string& first, const std::string& second) {
  struct stat a {};
  struct stat b {};
  return ::stat(first.c_str(), &a) == 0 && ::stat(second.c_str(), &b) == 0 && S_ISREG(a.st_mode) &&
         a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

}  // namespace hvtrace
