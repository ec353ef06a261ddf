#include "sources/programs/namespaces.hpp"

#include <sched.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <unordered_set>

#include "base/files.hpp"
#include "base/text.hpp"

namespace hvtrace {
namespace {

constexpr size_t kMaxRemembered = 16'384;
constexpr int kCostOfStatus = 25;

std::string folder_of(Pid pid) { return "/proc/" + std::to_string(raw(pid)); }

// A thread's id in its own pid namespace, if that is below ours.
std::optional<Tid> inner_id(const std::string& folder) {
  const std::string status = read_file(folder + "/status").value_or("");
  constexpr std::string_view kKey = "\nNSpid:\t";
  const size_t key = status.find(kKey);
  if (key == std::string::npos) return std::nullopt;
  std::string_view ids = std::string_view(status).substr(key + kKey.size());
  ids = ids.substr(0, ids.find('\n'));
  const size_t last = ids.rfind('\t');
  if (last == std::string_view::npos) return std::nullopt;
  return Tid{parse_integer<int32_t>(ids.substr(last + 1)).value_or(0)};
}

// It tells a process from a later one with the same pid. Empty if there is none.
std::string start_time_of(Pid pid) {
  constexpr int kFieldsAfterName = 20;
  const std::string stat = read_file(folder_of(pid) + "/stat").value_or("");
  size_t space = stat.rfind(')');
  for (int field = 0; field < kFieldsAfterName && space != std::string::npos; ++field)
    space = stat.find(' ', space + 1);
  return space == std::string::npos ? "" : stat.substr(space, stat.find(' ', space + 1) - space);
}

Nanos boottime_offset(const std::string& folder) {
  const std::string offsets = read_file(folder + "/timens_offsets").value_or("");
  const size_t line = offsets.find("boottime");
  if (line == std::string::npos) return 0ns;
  char* rest = nullptr;
  const std::chrono::seconds seconds{std::strtoll(&offsets[line + std::strlen("boottime")], &rest, 10)};
  return seconds + Nanos{std::strtoll(rest, nullptr, 10)};
}

// The offsets in /proc are those of a process's future children, so a process that shares our namespace may
// still show others.
bool shares_our_time(const std::string& folder) {
  struct stat ours {};
  struct stat theirs {};
  return ::stat("/proc/self/ns/time", &ours) != 0 ||
         (::stat((folder + "/ns/time").c_str(), &theirs) == 0 && ours.st_ino == theirs.st_ino);
}

}  // namespace

Namespaces::Namespaces(Pid pid) : pid_(pid) {
  if (pid == kNoPid) return;
  const std::string folder = folder_of(pid);
  start_time_ = start_time_of(pid);
  if (!shares_our_time(folder)) {
    time_offset_ = std::clamp(boottime_offset(folder) - boottime_offset("/proc/self"), -kNever, kNever);
  }
  if (const std::optional<Tid> main = inner_id(folder)) {
    nested_ = true;
    ours_by_theirs_[*main] = Tid{raw(pid)};
  }
}

void Namespaces::begin_round() {
  budget_ = kBudget;
  reused_.reset();
  looked_up_.clear();
}

// A connection can outlive its process, in a child's hands.
bool Namespaces::pid_was_reused() {
  if (!reused_) {
    const std::string start_time = start_time_of(pid_);
    reused_ = !start_time.empty() && start_time != start_time_;
  }
  return *reused_;
}

// Signal 0 only asks.
bool Namespaces::has_thread(Tid tid) const {
  return raw(tid) == raw(pid_) || ::tgkill(raw(pid_), raw(tid), 0) == 0 || errno == EPERM;
}

void Namespaces::scan_threads() {
  if (ours_by_theirs_.size() > kMaxRemembered)
    std::erase_if(ours_by_theirs_, [this](const auto& entry) { return !has_thread(entry.second); });
  std::unordered_set<Tid> known;
  for (const auto& [theirs, ours] : ours_by_theirs_) known.insert(ours);
  const std::string tasks = folder_of(pid_) + "/task/";
  budget_ -= kCostOfStatus + static_cast<int>(known.size() / 16);
  for (const std::string& task : list_folder(tasks)) {
    const Tid ours{parse_integer<int32_t>(task).value_or(0)};
    --budget_;
    if (known.contains(ours) || budget_ <= 0) continue;
    budget_ -= kCostOfStatus;
    if (const std::optional<Tid> theirs = inner_id(tasks + task)) ours_by_theirs_[*theirs] = ours;
  }
}

Tid Namespaces::own_thread(Tid claimed) {
  if (pid_ == kNoPid) return claimed;
  // A pid of 0 is of a process that our namespace cannot see.
  if (claimed <= Tid{0} || pid_ == Pid{0} || budget_ <= 0 || pid_was_reused()) return kNoTid;
  --budget_;
  if (!nested_) return has_thread(claimed) ? claimed : kNoTid;
  const auto known = ours_by_theirs_.find(claimed);
  if (known == ours_by_theirs_.end() || !has_thread(known->second)) scan_threads();
  return thread_of_record(claimed);
}

Tid Namespaces::thread_of_record(Tid claimed) {
  if (nested_) {
    const auto known = ours_by_theirs_.find(claimed);
    return known == ours_by_theirs_.end() ? kNoTid : known->second;
  }
  if (const auto known = looked_up_.find(claimed); known != looked_up_.end()) return known->second;
  return budget_ > 0 && claimed > Tid{0} ? looked_up_[claimed] = look_up(claimed) : kNoTid;
}

Tid Namespaces::look_up(Tid claimed) {
  if (own_thread(claimed) != kNoTid) return claimed;
  --budget_;
  return pid_ != Pid{0} && ::sched_getscheduler(raw(claimed)) < 0 && errno == ESRCH ? claimed : kNoTid;
}

}  // namespace hvtrace
