#include "ring/arena.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

namespace hvtrace {
namespace {

bool valid_ring_size(size_t bytes) {
  return std::has_single_bit(bytes) && bytes >= kMinRingBytes && bytes <= kMaxRingBytes;
}

}  // namespace

std::optional<Arena> Arena::create(size_t ring_bytes) {
  // Growing a file past this limit would kill the program with SIGXFSZ.
  rlimit limit{};
  if (!valid_ring_size(ring_bytes) || ::getrlimit(RLIMIT_FSIZE, &limit) != 0 ||
      limit.rlim_cur < bytes_for(ring_bytes)) {
    return std::nullopt;
  }
  Fd fd{::memfd_create("hvtrace", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  if (!fd || ::ftruncate(fd.get(), static_cast<off_t>(bytes_for(ring_bytes))) != 0 ||
      ::fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return std::nullopt;
  }
  return attach(std::move(fd), ring_bytes);
}

std::optional<Arena> Arena::attach(Fd fd, size_t ring_bytes) {
  // Without the seal its owner could shrink it, and our next read would be a SIGBUS.
  const int seals = ::fcntl(fd.get(), F_GET_SEALS);
  struct stat info {};
  if (!valid_ring_size(ring_bytes) || seals < 0 || (seals & F_SEAL_SHRINK) == 0 ||
      ::fstat(fd.get(), &info) != 0 || static_cast<size_t>(info.st_size) != bytes_for(ring_bytes) ||
      info.st_blksize > (2 << 20)) {
    return std::nullopt;
  }
  Mapping memory = map_shared(fd, bytes_for(ring_bytes));
  if (!memory) return std::nullopt;
  ::madvise(memory.get(), bytes_for(ring_bytes), MADV_DONTDUMP);
  return Arena(std::move(fd), std::move(memory), ring_bytes);
}

}  // namespace hvtrace
