#include "log_input.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <termios.h>

#include <array>
#include <atomic>
#include <cstring>
#include <map>
#include <thread>

#include "base/error.hpp"
#include "base/files.hpp"
#include "trace_buffer.hpp"

namespace hvtrace::dsp {
namespace {

constexpr auto kLogPollPeriod = 5ms;
constexpr auto kLongestWait = 50ms;
// More than the slot of an mtrace core, which must be read in one call.
constexpr size_t kReadBytes = 65536;
constexpr const char* kOpenRemedy = "check the path; serial ports need the group dialout, and debugfs root";

speed_t speed_of(uint32_t baud) {
  const std::map<uint32_t, speed_t> speeds{{9600, B9600},       {19200, B19200},     {38400, B38400},
                                           {57600, B57600},     {115200, B115200},   {230400, B230400},
                                           {460800, B460800},   {921600, B921600},   {1000000, B1000000},
                                           {1500000, B1500000}, {2000000, B2000000}, {3000000, B3000000}};
  if (const auto found = speeds.find(baud); found != speeds.end()) return found->second;
  throw UsageError("baud=" + std::to_string(baud) + " is not a usual speed; set it with stty instead");
}

// With -1 it only sleeps briefly.
void wait_for(int fd) {
  pollfd ready{fd, POLLIN, 0};
  ::poll(&ready, 1, static_cast<int>((fd < 0 ? kLogPollPeriod : kLongestWait).count()));
}

Fd try_to_open(const std::string& path) {
  return Fd{::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)};
}

// A pipe, or a file that grows.
class Stream final : public LogInput {
 public:
  Stream(Fd fd, std::string path) : fd_(std::move(fd)), path_(std::move(path)) {
    ::lseek(fd_.get(), 0, SEEK_END);
  }

  std::string read() override {
    const ssize_t count = ::read(fd_.get(), buffer_.data(), buffer_.size());
    if (count < 0 && errno != EAGAIN && errno != EINTR) throw_errno("cannot read '" + path_ + "'");
    at_end_ = count == 0;
    if (struct stat info{}; at_end_ && ::fstat(fd_.get(), &info) == 0 && S_ISREG(info.st_mode) &&
                            info.st_size < ::lseek(fd_.get(), 0, SEEK_CUR)) {
      // The file was emptied, and is being written anew.
      ::lseek(fd_.get(), 0, SEEK_SET);
    }
    return {buffer_.data(), static_cast<size_t>(std::max<ssize_t>(count, 0))};
  }

  // At the end of a file, or of a pipe with no writer for now, poll would return at once.
  void wait() override { wait_for(at_end_ ? -1 : fd_.get()); }

 private:
  Fd fd_;
  std::string path_;
  std::atomic<bool> at_end_ = false;
  std::array<char, kReadBytes> buffer_{};
};

// A board's USB port goes away at each reset, and comes back under the same path.
class SerialPort final : public LogInput {
 public:
  SerialPort(Fd fd, const LogSpec& spec) : path_(spec.path), baud_(spec.baud) {
    if (!take_over(std::move(fd))) throw_errno("cannot set up the port '" + path_ + "'");
  }
  ~SerialPort() override {
    if (fd_) ::tcsetattr(fd_.get(), TCSANOW, &found_mode_);
  }

  std::string read() override {
    if (!fd_ && !take_over(try_to_open(path_))) return {};
    const ssize_t count = ::read(fd_.get(), buffer_.data(), buffer_.size());
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) {
      // While it is open, the kernel would give the board another name.
      polled_ = -1;
      fd_.reset();
      ++hang_ups_;
    }
    return {buffer_.data(), static_cast<size_t>(std::max<ssize_t>(count, 0))};
  }

  // If read() closes the port meanwhile, this only returns sooner or later than it should.
  void wait() override { wait_for(polled_); }
  uint64_t hang_ups() const override { return hang_ups_; }

 private:
  bool take_over(Fd fd) {
    if (::tcgetattr(fd.get(), &found_mode_) != 0) return false;
    // Echo would send the log back to the firmware.
    termios mode = found_mode_;
    ::cfmakeraw(&mode);
    mode.c_cflag |= CLOCAL | CREAD;
    if (baud_ != 0) ::cfsetspeed(&mode, speed_of(baud_));
    if (::tcsetattr(fd.get(), TCSANOW, &mode) != 0) return false;
    fd_ = std::move(fd);
    polled_ = fd_.get();
    return true;
  }

  std::string path_;
  uint32_t baud_;
  Fd fd_;  // Empty while the port is away.
  std::atomic<int> polled_ = -1;
  termios found_mode_{};
  uint64_t hang_ups_ = 0;
  std::array<char, kReadBytes> buffer_{};
};

class Remoteproc final : public LogInput {
 public:
  explicit Remoteproc(std::string path) : path_(std::move(path)), buffer_(contents()) {}

  std::string read() override { return buffer_.news(contents()); }
  void wait() override { std::this_thread::sleep_for(kLogPollPeriod); }

 private:
  // The file is gone while its processor is stopped.
  std::string contents() const {
    const std::string all = read_file(path_).value_or("");
    return all.substr(0, all.find('\0'));
  }

  std::string path_;
  TraceBuffer buffer_;
};

// The kernel's mtrace file blocks, whatever its flags. This runs until `text` is closed or the process ends.
void unwrap_mtrace(const Fd& frames, const Fd& text) {
  ::fcntl(frames.get(), F_SETFL, 0);
  std::string frame(kReadBytes, '\0');
  for (uint32_t length = 0;;) {
    const ssize_t count = ::read(frames.get(), frame.data(), frame.size());
    if (count <= static_cast<ssize_t>(sizeof length)) {
      std::this_thread::sleep_for(kLogPollPeriod);
      continue;
    }
    // A read can be longer than its length says.
    std::memcpy(&length, frame.data(), sizeof length);
    const std::string_view given(frame.data(), static_cast<size_t>(count));
    if (!write_all(text.get(), given.substr(sizeof length, length))) return;
  }
}

}  // namespace

void LogInput::check(const LogSpec& spec) {
  struct stat info {};
  if (::access(spec.path.c_str(), R_OK) != 0 || ::stat(spec.path.c_str(), &info) != 0) {
    throw_errno("cannot open '" + spec.path + "'", kOpenRemedy);
  }
  if (S_ISDIR(info.st_mode)) throw Error("'" + spec.path + "' is a folder; name the log in it");
  if (spec.transport == Transport::kRemoteproc && !S_ISREG(info.st_mode)) {
    throw Error("'" + spec.path + "' is no trace buffer; give via=stream");
  }
  if (spec.baud != 0) speed_of(spec.baud);
}

std::unique_ptr<LogInput> LogInput::open(const LogSpec& spec) {
  check(spec);
  if (spec.transport == Transport::kRemoteproc) return std::make_unique<Remoteproc>(spec.path);
  Fd fd = try_to_open(spec.path);
  if (!fd) throw_errno("cannot open '" + spec.path + "'", kOpenRemedy);
  if (spec.transport == Transport::kMtrace) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe");
    std::thread(unwrap_mtrace, std::exchange(fd, Fd{ends[0]}), Fd{ends[1]}).detach();
    ::fcntl(fd.get(), F_SETFL, O_NONBLOCK);
  }
  if (::isatty(fd.get()) != 0) return std::make_unique<SerialPort>(std::move(fd), spec);
  return std::make_unique<Stream>(std::move(fd), spec.path);
}

}  // namespace hvtrace::dsp
