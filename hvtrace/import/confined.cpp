#include "import/confined.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <optional>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"

namespace hvtrace::import {
namespace {

constexpr Nanos kWatchPeriod = 100ms;
constexpr size_t kPipeReadBytes = size_t{64} << 10;

// The pipe carries frames. The last says how the job ended, so a pipe that closes before that means a crash.
enum class FrameKind : uint32_t { kMessage, kDone, kError, kUsageError, kNoMemory };
struct FrameHead {
  FrameKind kind;
  uint32_t bytes;
};

void send_frame(const Fd& pipe, FrameKind kind, std::string_view bytes = {}) {
  const FrameHead head{kind, static_cast<uint32_t>(bytes.size())};
  if (!write_all(pipe.get(), {reinterpret_cast<const char*>(&head), sizeof head}) ||
      !write_all(pipe.get(), bytes))
    ::_exit(1);
}

// RLIMIT_DATA leaves out the mappings through which the libraries read their files.
void limit_own_memory(const Confinement& limits) {
  const std::string status = read_file("/proc/self/status").value_or("");
  const uint64_t own = parse_integer<uint64_t>(word_after(status, "VmData:")).value_or(0) << 10;
  rlimit data{};
  ::getrlimit(RLIMIT_DATA, &data);
  data.rlim_cur = std::min<uint64_t>(data.rlim_cur, own + limits.memory_bytes + 2 * limits.input_bytes);
  ::setrlimit(RLIMIT_DATA, &data);
}

// It ends without running a destructor, since all that it inherited is the parent's to finish.
[[noreturn]] void be_child(const Confinement& limits, const std::function<void(const Send&)>& job,
                           const Fd& pipe, pid_t parent) noexcept {
  if (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != parent) ::_exit(1);
  const rlimit no_core{};
  ::setrlimit(RLIMIT_CORE, &no_core);
  const int nowhere = ::open("/dev/null", O_WRONLY);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    if (stream != pipe.get()) ::dup2(nowhere, stream);
  }
  try {
    limit_own_memory(limits);
    job([&](std::string_view message) { send_frame(pipe, FrameKind::kMessage, message); });
    send_frame(pipe, FrameKind::kDone);
  } catch (const std::bad_alloc&) {
    send_frame(pipe, FrameKind::kNoMemory);
  } catch (const UsageError& error) {
    send_frame(pipe, FrameKind::kUsageError, error.what());
  } catch (const std::exception& error) {
    send_frame(pipe, FrameKind::kError, error.what());
  }
  ::_exit(0);
}

class ForkedChild {
 public:
  explicit ForkedChild(pid_t pid) : pid_(pid) {}
  ForkedChild(const ForkedChild&) = delete;
  ForkedChild& operator=(const ForkedChild&) = delete;
  ~ForkedChild() {
    if (pid_ > 0 && ::kill(pid_, SIGKILL) == 0) wait();
  }

  // Returns the signal that ended it, or 0.
  int wait() {
    int status = 0;
    const pid_t pid = std::exchange(pid_, -1);
    return TEMP_FAILURE_RETRY(::waitpid(pid, &status, 0)) == pid && WIFSIGNALED(status) ? WTERMSIG(status)
                                                                                        : 0;
  }

 private:
  pid_t pid_;
};

// Tells a child that hangs from one that works in silence, as when it indexes a large file.
class Watchdog {
 public:
  Watchdog(const Confinement& limits, pid_t child)
      : stat_path_("/proc/" + std::to_string(child) + "/stat"),
        patience_(limits.patience),
        for_size_(static_cast<int64_t>(limits.input_bytes >> 20) * Nanos{1s}) {}

  void hear() { last_.reset(); }

  // Call it after each kWatchPeriod of silence.
  bool finds_stuck() {
    const std::optional<Usage> now = read_usage();
    if (!now) return false;
    if (!last_) silent_from_ = now->cpu;
    if (!last_ || now->faults != last_->faults) still_from_ = now->cpu;
    asleep_ = last_ && now->sleeps && now->cpu == last_->cpu ? asleep_ + kWatchPeriod : 0ns;
    last_ = now;
    return now->cpu - still_from_ > patience_ + for_size_ / 64 ||
           now->cpu - silent_from_ > 4 * patience_ + for_size_ || asleep_ > 12 * patience_;
  }

 private:
  struct Usage {
    bool sleeps;  // A wait for a disk is another state, and so is being stopped.
    uint64_t faults;
    Nanos cpu;
  };

  std::optional<Usage> read_usage() const {
    enum Column : size_t {
      kState = 0,
      kMinorFaults = 7,
      kMajorFaults = 9,
      kUserTicks = 11,
      kSystemTicks = 12
    };
    const std::string line = read_file(stat_path_).value_or("");
    const auto columns = split(std::string_view(line).substr(line.rfind(')') + 1), " ");
    if (columns.size() <= kSystemTicks) return std::nullopt;
    const auto number = [&](Column column) { return parse_integer<uint64_t>(columns[column]).value_or(0); };
    const auto ticks = static_cast<int64_t>(number(kUserTicks) + number(kSystemTicks));
    return Usage{columns[kState] == "S", number(kMinorFaults) + number(kMajorFaults),
                 ticks * Nanos{1s} / ::sysconf(_SC_CLK_TCK)};
  }

  std::string stat_path_;
  Nanos patience_;
  Nanos for_size_;  // A second for each MiB.
  std::optional<Usage> last_;
  Nanos silent_from_{};  // These two are on the child's clock of processor time.
  Nanos still_from_{};
  Nanos asleep_{};
};

[[noreturn]] void blame_file(const Confinement& limits, const std::string& deed) {
  const auto is_limited = [](auto resource) {
    rlimit limit{};
    return ::getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  };
  // Both libraries crash where an allocation fails.
  throw Error(
      limits.library + " " + deed + ", so it is most likely damaged or cut short; copy it again" +
      (is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA) ? ", or allow more memory (see `ulimit`)" : ""));
}

// Takes the whole frames off the front of `bytes`. Returns whether the job is done.
bool take_frames(std::string& bytes, const Confinement& limits, const Send& take) {
  std::string_view left = bytes;
  for (FrameHead head{}; left.size() >= sizeof head; left.remove_prefix(sizeof head + head.bytes)) {
    std::memcpy(&head, left.data(), sizeof head);
    if (left.size() - sizeof head < head.bytes) break;
    const std::string_view body = left.substr(sizeof head, head.bytes);
    if (head.kind == FrameKind::kDone) return true;
    if (head.kind == FrameKind::kNoMemory) blame_file(limits, "ran out of memory on it");
    if (head.kind == FrameKind::kUsageError) throw UsageError(std::string(body));
    if (head.kind != FrameKind::kMessage) throw Error(std::string(body));
    try {
      take(body);
    } catch (const ProtocolError&) {
      blame_file(limits, "read nonsense from it");
    }
  }
  bytes.erase(0, bytes.size() - left.size());
  return false;
}

}  // namespace

uint64_t bytes_in(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) ? static_cast<uint64_t>(status.st_size)
                                                                       : 0;
}

void run_confined(const Confinement& limits, const std::function<void(const Send&)>& job, const Send& take) {
  const auto fail = [&] { throw_errno("cannot start a process for " + limits.library, "see `ulimit -a`"); };
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail();
  const Fd from_child{ends[0]};
  Fd to_parent{ends[1]};
  const pid_t parent = ::getpid();
  const pid_t pid = ::fork();
  if (pid < 0) fail();
  if (pid == 0) be_child(limits, job, to_parent, parent);
  ForkedChild child(pid);
  to_parent.reset();

  Watchdog watchdog(limits, pid);
  std::string bytes;
  std::string piece(kPipeReadBytes, '\0');
  do {
    pollfd ready{from_child.get(), POLLIN, 0};
    while (::poll(&ready, 1, static_cast<int>(kWatchPeriod / 1ms)) <= 0) {
      if (watchdog.finds_stuck()) blame_file(limits, "made no progress on it");
    }
    const ssize_t got = TEMP_FAILURE_RETRY(::read(from_child.get(), piece.data(), piece.size()));
    if (got <= 0) {
      const int signal = child.wait();
      blame_file(limits,
                 signal != 0 ? "crashed on it (" + std::string(::strsignal(signal)) + ")" : "gave up on it");
    }
    watchdog.hear();
    bytes.append(piece, 0, static_cast<size_t>(got));
  } while (!take_frames(bytes, limits, take));
}

}  // namespace hvtrace::import
