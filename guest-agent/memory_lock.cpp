#include "memory_lock.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <utility>

#include "base/files.hpp"
#include "base/text.hpp"

namespace hvtrace::agent {
namespace {

bool lock_when_touched(uintptr_t from, size_t bytes) {
  return ::syscall(SYS_mlock2, from, bytes, MLOCK_ONFAULT) == 0;
}

// A locked stack that grows past the limit ends its program. Both a capability and a resource limit can lift
// the limit, so the kernel is asked, with a range that takes no memory.
bool may_lock_all() {
  constexpr size_t kBytes = size_t{1} << 30;
  void* const range = ::mmap(nullptr, kBytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (range == MAP_FAILED) return false;
  const bool locked = lock_when_touched(reinterpret_cast<uintptr_t>(range), kBytes);
  ::munmap(range, kBytes);
  return locked;
}

}  // namespace

MemoryLock::MemoryLock() : locks_(may_lock_all() && ::mlockall(MCL_CURRENT) == 0) {}

void MemoryLock::renew() {
  if (!locks_) return;
  const std::string sizes = read_line("/proc/self/statm");
  const std::string size = sizes.substr(0, sizes.find(' '));
  if (std::exchange(size_, size) == size) return;
  const std::string maps = read_file("/proc/self/maps").value_or("");
  for (const std::string_view line : split(maps, "\n")) {
    // The range, the rights, the offset, the device, the inode, and perhaps a name.
    const std::vector<std::string_view> words = split(line, " ");
    if (words.size() < 5 || words[1] != "rw-p" || words[4] != "0") continue;
    const std::vector<std::string_view> ends = split(words[0], "-");
    const uintptr_t from = parse_integer<uintptr_t>(ends.front(), 16).value_or(0);
    lock_when_touched(from, parse_integer<uintptr_t>(ends.back(), 16).value_or(from) - from);
  }
}

}  // namespace hvtrace::agent
