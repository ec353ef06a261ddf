#include "sources/kernel/tracefs.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <csignal>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/processes.hpp"
#include "base/text.hpp"

namespace hvtrace {
namespace {

constexpr const char* kMountPoint = "/sys/kernel/tracing";
constexpr std::string_view kPrefix = "hvtrace-";

constexpr const char* kMoreDescriptors = "raise `ulimit -n`, or choose fewer with --cpus";

[[noreturn]] void refuse(const std::string& what) {
  if (errno == EMFILE) throw_errno(what, kMoreDescriptors);
  if (errno == ENOMEM) throw_errno(what, "free some memory");
  if (errno != EACCES && errno != EPERM) throw_errno(what, "use a kernel with CONFIG_EVENT_TRACING");
  throw_errno(what, ::geteuid() != 0
                        ? "run as root, for example with sudo"
                        : "run as root outside any container, and without the kernel's lockdown");
}

}  // namespace

std::string folder_of_tracepoint(const std::string& name) {
  return "events/" + std::string(name).replace(name.find(':'), 1, "/");
}

bool append_to_file(const std::string& path, std::string_view text) {
  const Fd file{::open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC)};
  return file && write_all(file.get(), text);
}

bool has_ended(std::string_view pid) {
  const auto number = parse_integer<pid_t>(pid);
  return number > 0 && ::kill(*number, 0) != 0 && errno == ESRCH;
}

void remove_orphaned_instances(const std::string& tracefs) {
  const std::string instances = tracefs + "/instances/";
  for (const std::string& name : list_folder(instances)) {
    const auto words = split(name, "-");
    if (!name.starts_with(kPrefix) || words.size() != 3) continue;
    // One of another pid namespace only looks dead, and is kept by its open file.
    if (words[1] == std::to_string(::getpid()) || has_ended(words[1])) {
      ::rmdir((instances + name).c_str());
    }
  }
}

std::string find_tracefs() {
  struct statfs info {};
  const bool mounted = ::statfs(kMountPoint, &info) == 0 && info.f_type == TRACEFS_MAGIC;
  if (!mounted && ::mount("nodev", kMountPoint, "tracefs", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) != 0 &&
      errno != EBUSY) {
    const int cause = errno;
    if (read_file("/proc/filesystems").value_or("tracefs").find("tracefs") == std::string::npos)
      throw Error(
          "this kernel has no ftrace, so only programs can be traced; use one with CONFIG_EVENT_TRACING");
    errno = cause;
    refuse("cannot mount tracefs");
  }
  return kMountPoint;
}

std::vector<std::string> available_tracepoints(const std::string& tracefs) {
  const auto listing = read_file(tracefs + "/available_events");
  if (!listing) refuse("cannot read tracefs");
  const auto lines = split(*listing, "\n");
  std::vector<std::string> names(lines.begin(), lines.end());
  std::erase_if(names, [](const std::string& name) { return name.starts_with(kProbeGroupPrefix); });
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

TracefsInstance::TracefsInstance(const std::string& tracefs) : TraceBuffers(tracefs) {
  // Names, --pid, vCPUs and programs' records would all be put down to the wrong threads.
  if (!in_first_pid_namespace()) {
    throw Error(
        "hvtrace is in a pid namespace, and the kernel's events have other numbers for its threads; run it "
        "in "
        "the machine's own, as with `docker run --pid=host` or `hostPID: true`");
  }
  const std::string instances = tracefs + "/instances/";
  for (int attempt = 0;; ++attempt) {
    path_ = instances + std::string(kPrefix) + std::to_string(::getpid()) + "-" + std::to_string(attempt);
    if (::mkdir(path_.c_str(), 0700) == 0) break;
    if (errno != EEXIST) refuse("cannot make a tracefs instance");
  }
  in_use_.reset(::open((path_ + "/tracing_on").c_str(), O_WRONLY | O_CLOEXEC));
  if (!in_use_ || !write_all(in_use_.get(), "0")) {
    const int cause = errno;
    in_use_.reset();
    ::rmdir(path_.c_str());
    errno = cause;
    refuse("cannot use a tracefs instance");
  }
}

TracefsInstance::~TracefsInstance() {
  in_use_.reset();
  ::rmdir(path_.c_str());
}

void TraceBuffers::set(const std::string& file, std::string_view value) const {
  if (!write_file(path_ + "/" + file, value)) {
    throw_errno("the kernel refused '" + std::string(value) + "' for " + file,
                errno == ENOMEM ? "lower --buffer" : "");
  }
}

void TraceBuffers::append(const std::string& file, std::string_view value) const {
  if (!append_to_file(path_ + "/" + file, value)) throw_errno("the kernel refused an addition to " + file);
}

std::string TraceBuffers::get(const std::string& file) const {
  auto text = read_file(path_ + "/" + file);
  if (!text) throw_errno("cannot read " + file + " in tracefs");
  return std::move(*text);
}

Fd TraceBuffers::open(const std::string& file) const {
  Fd fd{::open((path_ + "/" + file).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
  if (!fd) throw_errno("cannot open " + file + " in tracefs", errno == EMFILE ? kMoreDescriptors : "");
  return fd;
}

std::vector<uint32_t> TraceBuffers::cpus() const {
  std::vector<uint32_t> cpus;
  for (const std::string_view name : list_folder(path_ + "/per_cpu")) {
    if (const auto cpu = parse_integer<uint32_t>(name.substr(3))) cpus.push_back(*cpu);
  }
  std::sort(cpus.begin(), cpus.end());
  return cpus;
}

}  // namespace hvtrace
