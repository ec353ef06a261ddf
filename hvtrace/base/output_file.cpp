#include "base/output_file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <algorithm>
#include <random>
#include <vector>

#include "base/caller_rights.hpp"
#include "base/misplaced_output.hpp"
#include "base/output_folder.hpp"

namespace hvtrace {

namespace {

constexpr int kStallSeconds = 10;
constexpr size_t kCopyBytes = size_t{1} << 20;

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

// The lock belongs to the open file and not to the process, so it ends with its holder however that ends, and
// it can be tested without being taken. It is on one byte past any content, since SMB keeps readers away from
// what is locked.
struct flock writer_lock(short type) {
  struct flock lock {};
  lock.l_type = type;
  lock.l_start = off_t{1} << 62;
  lock.l_len = 1;
  return lock;
}

// A file system that has no locks is written without one.
bool try_to_lock(const Fd& file) {
  const struct flock lock = writer_lock(F_WRLCK);
  return ::fcntl(file.get(), F_OFD_SETLK, &lock) == 0 || (errno != EAGAIN && errno != EACCES);
}

}  // namespace

struct OutputFile::State {
  ~State() {
    if (created && (!started || !final_name.empty())) place.remove(fd);
  }

  // Whether the file is as long as what we wrote. A network file system is not asked.
  bool has_our_size() const {
    struct statx info {};
    return ::statx(fd.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE, &info) != 0 ||
           info.stx_size == size;
  }
  void look_for_changes() { changed = changed || (regular && started && !failed && !has_our_size()); }

  OutputPlace place;
  Fd fd;
  std::string final_name;  // Of a file that is to appear whole, until it has.
  mode_t final_mode = 0;
  uint64_t size = 0;
  bool regular = false;  // Standard output never counts as that.
  bool created = false;
  bool started = false;
  bool failed = false;   // A write did, so `size` is too small.
  bool changed = false;  // Another program has cut or written it.
};

OutputFile::OutputFile(const std::string& path, OldOutput old)
    : OutputFile(path == "-" ? OutputPlace{path, nullptr, {}} : find_place(path), old) {}

OutputFile::OutputFile(const OutputPlace& place, OldOutput old) : state_(std::make_shared<State>()) {
  state_->place = place;
  if (!place.folder) {
    state_->fd.reset(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
    state_->started = true;
    return;
  }
  OpenedOutput opened = open_output_file(place, old);
  struct stat info {};
  ::fstat(opened.fd.get(), &info);
  state_->regular = S_ISREG(info.st_mode);
  // Devices, and the pipes that we were started with, are meant to be shared.
  const bool for_one = state_->regular || (S_ISFIFO(info.st_mode) && !opened.inherited);
  if (for_one && !try_to_lock(opened.fd)) {
    throw OutputTaken("'" + place.path +
                      "' is being written already; give this output another name, or stop the other writer");
  }
  state_->fd = std::move(opened.fd);
  state_->created = opened.created;
  ::fcntl(state_->fd.get(), F_SETFL, O_NONBLOCK);
}

OutputFile OutputFile::whole(const std::string& path, mode_t mode) {
  const size_t name = path.rfind('/') + 1;
  // Writers on other hosts may share the folder, so the hidden name is a random one.
  const OutputPlace place =
      find_place(path.substr(0, name) + ".hvtrace-" + std::to_string(std::random_device()()) + ".tmp", path);
  OutputFile file(place, OldOutput::kRefuse);
  file.state_->final_name = path.substr(name);
  file.state_->final_mode = mode;
  return file;
}

void OutputFile::publish() {
  State& file = *state_;
  const CallerRights rights;
  const int folder = file.place.folder->get();
  if (::fchmod(file.fd.get(), file.final_mode) != 0 || ::fsync(file.fd.get()) != 0 ||
      ::renameat(folder, file.place.name.c_str(), folder, file.final_name.c_str()) != 0)
    throw_errno("cannot write '" + path() + "'", "free some space or choose another output");
  file.place.name = std::exchange(file.final_name, {});
  file.started = true;
}

const std::string& OutputFile::path() const { return state_->place.path; }
uint64_t OutputFile::size() const { return state_->size; }

std::string OutputFile::content_path() const {
  return state_->regular && state_->started && !state_->changed ? descriptor_path(state_->fd) : "";
}

void OutputFile::write(std::string_view bytes) {
  State& file = *state_;
  file.look_for_changes();
  const bool emptied = file.started || !file.regular || ::ftruncate(file.fd.get(), 0) == 0;
  file.started = emptied;
  // Standard output may be a pager's.
  if (!emptied || !write_unless_stalled(file.fd.get(), bytes, path() == "-")) {
    file.failed = true;
    if (errno == EAGAIN) {
      throw Error("cannot write '" + path() + "': it has taken nothing for " + std::to_string(kStallSeconds) +
                  " s; check the program that reads it");
    }
    if (errno == EPIPE) throw ReaderGone{};
    throw_errno("cannot write '" + path() + "'", "free some space or choose another output");
  }
  file.size += bytes.size();
}

void OutputFile::release() {
  State& file = *state_;
  file.look_for_changes();
  const struct flock unlock = writer_lock(F_UNLCK);
  ::fcntl(file.fd.get(), F_OFD_SETLK, &unlock);
  if (file.changed) {
    throw Error("another program changed '" + path() +
                "' while it was being written, so it is damaged; give each its own file");
  }
  // A network file system tells only now what it could not store.
  const int second = file.regular && !file.failed ? ::fcntl(file.fd.get(), F_DUPFD_CLOEXEC, 0) : -1;
  if (second >= 0 && ::close(second) != 0 && errno != EINTR)
    throw_errno("cannot write '" + path() + "'", "free some space or choose another output");
}

bool OutputFile::is_at(const std::string& path) const {
  return !state_->regular || leads_to(path, state_->fd);
}

void OutputFile::copy_to(OutputFile copy) const {
  const Fd content = [&] {
    const CallerRights rights;
    return Fd{::open(descriptor_path(state_->fd).c_str(), O_RDONLY | O_CLOEXEC)};
  }();
  if (!content) throw_errno("cannot read it");
  std::vector<char> buffer(kCopyBytes);
  try {
    for (ssize_t got = 1; got > 0;) {
      got = TEMP_FAILURE_RETRY(::read(content.get(), buffer.data(), buffer.size()));
      if (got < 0) throw_errno("cannot read it");
      copy.write({buffer.data(), static_cast<size_t>(got)});
    }
  } catch (const Error&) {
    // The file may have been deleted to make room, so a part of it must not fill the disk again.
    copy.state_->place.remove(copy.state_->fd);
    throw;
  }
}

void OutputFile::close() {
  release();
  if (!state_->final_name.empty()) return publish();
  if (is_at(path())) return;
  throw_misplaced(path(), present_path(state_->fd),
                  [this](const std::string& name) { copy_to(OutputFile(name, OldOutput::kRefuse)); });
}

bool is_being_written(const std::string& path) {
  const CallerRights rights;
  for (const std::string& name : {path, path + "/" + std::string(OutputFolder::kMainFile)}) {
    struct stat info {};
    if (::stat(name.c_str(), &info) != 0 || !S_ISREG(info.st_mode)) continue;
    const Fd file{::open(name.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)};
    struct flock lock = writer_lock(F_RDLCK);
    return ::fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  }
  return false;
}

bool same_file(const std::string& first, const std::string& second) {
  struct stat a {};
  struct stat b {};
  return ::stat(first.c_str(), &a) == 0 && ::stat(second.c_str(), &b) == 0 && S_ISREG(a.st_mode) &&
         a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

}  // namespace hvtrace
