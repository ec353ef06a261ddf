#include "base/child.hpp"

#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>

#include "base/descriptor_limit.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/machine_clock.hpp"
#include "base/text.hpp"

namespace hvtrace {
namespace {

constexpr const char* kRunRemedy = "check its path and that it is installed";

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const std::vector<std::string>& changes) {
  std::vector<std::string> result = changes;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view setting = *entry;
    const std::string_view name = setting.substr(0, setting.find('=') + 1);
    const auto replaces = [&](const std::string& change) { return change.starts_with(name); };
    if (std::none_of(changes.begin(), changes.end(), replaces)) result.emplace_back(setting);
  }
  return result;
}

// Asks `id`, because the static agent cannot use the name service.
std::vector<gid_t> groups_of(const Account& account) {
  std::vector<gid_t> groups{account.gid};
  const Finished listed = run_and_capture({.command = {"id", "-G", std::to_string(account.uid)}});
  for (const std::string_view word : split(listed.output, " \n")) {
    if (const auto group = parse_integer<gid_t>(word)) groups.push_back(*group);
  }
  return groups;
}

// Between fork and exec: system calls only.
bool prepare(const ChildOptions& options, const std::vector<gid_t>& groups, pid_t parent) {
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  ::signal(SIGPIPE, SIG_DFL);
  ::signal(SIGXFSZ, SIG_DFL);
  const std::array streams{options.input, options.output, options.errors};
  for (int target = 0; const int stream : streams) {
    if (stream >= 0 && ::dup2(stream, target) < 0) return false;
    ++target;
  }
  restore_descriptor_limit();
  if (options.account && (::setgroups(groups.size(), groups.data()) != 0 ||
                          ::setgid(options.account->gid) != 0 || ::setuid(options.account->uid) != 0)) {
    return false;
  }
  return !options.helper ||
         (::setpgid(0, 0) == 0 && ::prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && ::getppid() == parent);
}

}  // namespace

std::optional<Account> sudo_caller() {
  const char* user = std::getenv("SUDO_UID");
  const char* group = std::getenv("SUDO_GID");
  if (::geteuid() != 0 || user == nullptr || group == nullptr) return std::nullopt;
  const auto uid = parse_integer<uid_t>(user);
  const auto gid = parse_integer<gid_t>(group);
  if (!uid || !gid || *uid == 0) return std::nullopt;
  return Account{*uid, *gid};
}

Child::Child(const ChildOptions& options) {
  const std::vector<std::string> environment = environment_with(options.environment);
  const std::vector<char*> argv = pointers_to(options.command);
  const std::vector<char*> envp = pointers_to(environment);
  const std::vector<gid_t> groups = options.account ? groups_of(*options.account) : std::vector<gid_t>{};
  const std::string failure = "cannot run '" + options.command.front() + "'";

  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno(failure);
  const Fd verdict{ends[0]};
  Fd report{ends[1]};
  const pid_t parent = ::getpid();
  pid_ = ::fork();
  if (pid_ < 0) throw_errno(failure);
  if (pid_ == 0) {
    if (prepare(options, groups, parent)) ::execvpe(argv[0], argv.data(), envp.data());
    const int code = errno;
    ::_exit(::write(report.get(), &code, sizeof code) < 0 ? 126 : 127);
  }
  report.reset();
  pidfd_.reset(static_cast<int>(::syscall(SYS_pidfd_open, pid_, 0)));
  int code = pidfd_ ? 0 : errno;
  if (code != 0 || TEMP_FAILURE_RETRY(::read(verdict.get(), &code, sizeof code)) > 0) {
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
    errno = code;
    throw_errno(failure, kRunRemedy);
  }
}

Child::~Child() {
  signal(SIGTERM);
  if (wait(2s)) return;
  signal(SIGKILL);
  wait();
}

void Child::signal(int number) const {
  if (!status_) ::kill(pid_, number);
}

std::optional<int> Child::wait(Nanos limit) {
  const Nanos deadline = absolute_now() + limit;
  while (!status_) {
    int status = 0;
    const pid_t ended = ::waitpid(pid_, &status, WNOHANG);
    const Nanos left = deadline - absolute_now();
    if (ended != 0) {
      status_ = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    } else if (left <= 0ns) {
      break;
    } else {
      pollfd ready{pidfd_.get(), POLLIN, 0};
      ::poll(&ready, 1, static_cast<int>(std::min<Nanos>(left, 1s) / 1ms) + 1);
    }
  }
  return status_;
}

void require_runnable(const std::string& program) {
  const auto runnable = [](const std::string& path) {
    struct stat info {};
    if (::stat(path.c_str(), &info) != 0) return false;
    errno = EACCES;
    return S_ISREG(info.st_mode) && ::access(path.c_str(), X_OK) == 0;
  };
  const char* folders = std::getenv("PATH");
  if (program.find('/') != std::string::npos) {
    if (runnable(program)) return;
  } else {
    for (const std::string_view folder : split(folders != nullptr ? folders : "/bin:/usr/bin", ":")) {
      if (runnable(std::string(folder).append("/").append(program))) return;
    }
    errno = ENOENT;
  }
  throw_errno("cannot run '" + program + "'", kRunRemedy);
}

Finished run_and_capture(ChildOptions options, Nanos limit) {
  const Fd nothing{::open("/dev/null", O_RDONLY | O_CLOEXEC)};
  const Fd output{::memfd_create("output", MFD_CLOEXEC)};
  const Fd errors{::memfd_create("errors", MFD_CLOEXEC)};
  // Several processes may write at once.
  for (const Fd* stream : {&output, &errors}) ::fcntl(stream->get(), F_SETFL, O_APPEND);
  if (options.input < 0) options.input = nothing.get();
  options.output = output.get();
  options.errors = errors.get();
  const int status = Child(options).wait(limit).value_or(128 + SIGKILL);
  const auto text_of = [](const Fd& fd) {
    return read_file("/proc/self/fd/" + std::to_string(fd.get())).value_or("");
  };
  return {status, text_of(output), text_of(errors)};
}

}  // namespace hvtrace
