#include "ring/arena.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/error.hpp"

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
  return map(std::move(fd), bytes_for(ring_bytes), ring_bytes);
}

std::optional<Arena> Arena::attach(Fd fd, size_t ring_bytes) {
  // Without the seal its owner could shrink it, and our next read would be a SIGBUS. So could a read of a
  // hole among huge pages.
  const int seals = ::fcntl(fd.get(), F_GET_SEALS);
  struct stat info {};
  struct statfs kind {};
  if (!valid_ring_size(ring_bytes) || seals < 0 || (seals & F_SEAL_SHRINK) == 0 ||
      ::fstat(fd.get(), &info) != 0 || static_cast<size_t>(info.st_size) != bytes_for(ring_bytes) ||
      ::fstatfs(fd.get(), &kind) != 0 || kind.f_type != TMPFS_MAGIC) {
    return std::nullopt;
  }
  return map(std::move(fd), kLogOffset, ring_bytes);
}

std::optional<Arena> Arena::map(Fd fd, size_t bytes, size_t ring_bytes) {
  Mapping memory = map_shared(fd, bytes);
  if (!memory) return std::nullopt;
  ::madvise(memory.get(), bytes, MADV_DONTDUMP);
  return Arena(std::move(fd), std::move(memory), ring_bytes);
}

void Arena::read(size_t offset, void* out, size_t bytes) const {
  if (bytes > 0 && ::pread(fd_.get(), out, bytes, static_cast<off_t>(offset)) != static_cast<ssize_t>(bytes))
    throw ProtocolError("its shared memory cannot be read");
}

std::string Arena::read_log(size_t start, size_t bytes) const {
  std::string entries(bytes, 0);
  read(kLogOffset + start, entries.data(), bytes);
  return entries;
}

void Arena::read_ring(size_t lane, uint32_t position, std::span<Word> out) const {
  const size_t ring = kRingsOffset + lane * ring_bytes_;
  const size_t start = position * sizeof(Word) % ring_bytes_;
  const size_t before_wrap = std::min(out.size_bytes(), ring_bytes_ - start);
  read(ring + start, out.data(), before_wrap);
  read(ring, out.data() + before_wrap / sizeof(Word), out.size_bytes() - before_wrap);
}

}  // namespace hvtrace
