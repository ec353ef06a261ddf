#include "sources/kernel/cpus.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>

#include "base/files.hpp"
#include "base/text.hpp"

namespace hvtrace {

OnlineCpus::OnlineCpus() : file_(::open("/sys/devices/system/cpu/online", O_RDONLY | O_CLOEXEC)) {
  // A container may cover the file with one that lists only its own CPUs.
  struct statfs info {};
  if (::fstatfs(file_.get(), &info) != 0 || info.f_type != SYSFS_MAGIC) file_.reset();
  refresh();
}

bool OnlineCpus::refresh() {
  std::array<char, 4096> buffer;
  const ssize_t got = file_ ? ::pread(file_.get(), buffer.data(), buffer.size(), 0) : 0;
  const std::string_view now(buffer.data(), static_cast<size_t>(std::max<ssize_t>(got, 0)));
  if (now == listed_) return false;
  listed_ = now;
  return true;
}

bool OnlineCpus::has(uint32_t cpu) const {
  const auto covers = [cpu](std::string_view range) {
    const size_t dash = range.find('-');
    return cpu >= parse_integer<uint32_t>(range.substr(0, dash)).value_or(0) &&
           cpu <= parse_integer<uint32_t>(range.substr(dash + 1)).value_or(UINT32_MAX);
  };
  return listed_.empty() || std::ranges::any_of(split(listed_, ",\n"), covers);
}

std::vector<uint32_t> OnlineCpus::among(std::vector<uint32_t> cpus) const {
  std::erase_if(cpus, [this](uint32_t cpu) { return !has(cpu); });
  return cpus;
}

size_t affordable_buffer_bytes(size_t bytes, size_t buffers) {
  constexpr size_t kSmallestBytes = size_t{64} << 10;
  const std::string memory = read_file("/proc/meminfo").value_or("");
  const auto kib = parse_integer<size_t>(word_after(memory, "MemAvailable:"));
  while (kib && bytes > kSmallestBytes && bytes * buffers > *kib * 1024 / 2) bytes /= 2;
  return bytes;
}

}  // namespace hvtrace
