#include "incidents/cgroup.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>

#include "base/error.hpp"
#include "base/text.hpp"

namespace hvtrace::test {
namespace {

constexpr const char* kJanitor = R"(
trap '' HUP INT TERM
read -r nothing
for attempt in $(seq 100); do
  for group in "$0"/*/; do
    kill -KILL $(cat "$group/cgroup.procs")
    rmdir "$group"
  done
  rmdir "$0" && exit
  sleep 0.1
done 2>/dev/null
echo "cannot remove the cgroup $0" >&2)";

bool has_version_2() { return ::access("/sys/fs/cgroup/cgroup.controllers", F_OK) == 0; }

}  // namespace

void write_setting(const std::string& path, const std::string& value) {
  if (!write_file(path, value)) throw_errno("cannot write '" + value + "' to " + path);
}

Cgroup::Cgroup(std::string path, int weight) : path_(std::move(path)) {
  if (::mkdir(folder().c_str(), 0755) != 0) throw_errno("cannot make the cgroup " + folder());
  try {
    set_weight(weight);
  } catch (const Error&) {
    ::rmdir(folder().c_str());
    throw;
  }
}

std::string Cgroup::folder() const {
  return (has_version_2() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu") + path_;
}

void Cgroup::adopt(Pid process) const { set("cgroup.procs", std::to_string(raw(process))); }

void Cgroup::set_weight(int weight) const {
  if (has_version_2()) return set("cpu.weight", std::to_string(weight * 100));
  set("cpu.shares", std::to_string(weight * 1024));
}

void Cgroup::limit_cpu(Nanos quota, Nanos period) const {
  const std::string quota_us = std::to_string(quota / 1us);
  const std::string period_us = std::to_string(period / 1us);
  if (has_version_2()) return set("cpu.max", (quota == 0ns ? "max" : quota_us) + " " + period_us);
  if (quota != 0ns) set("cpu.cfs_period_us", period_us);
  set("cpu.cfs_quota_us", quota == 0ns ? "-1" : quota_us);
}

uint64_t Cgroup::throttled_periods() const {
  const std::string counts = read_file(folder() + "/cpu.stat").value_or("");
  return parse_integer<uint64_t>(word_after(counts, "nr_throttled")).value_or(0);
}

void Cgroup::set(const std::string& file, const std::string& value) const {
  write_setting(folder() + "/" + file, value);
}

CgroupTree::CgroupTree(int weight) : top_("/incidents-" + std::to_string(::getpid()), weight) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe");
  const Fd ended{ends[0]};
  alive_.reset(ends[1]);
  janitor_.emplace(
      ChildOptions{.command = {"sh", "-c", kJanitor, top_.folder()}, .input = ended.get(), .helper = false});
  if (has_version_2()) top_.set("cgroup.subtree_control", "+cpu +memory");
}

CgroupTree::~CgroupTree() {
  alive_.reset();
  janitor_->wait();
}

}  // namespace hvtrace::test
