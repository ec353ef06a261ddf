#include "service/stream_ring.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>

namespace hvtrace::service {
namespace {

constexpr size_t kRingFileBytes = StreamRing::kHeaderBytes + StreamRing::kWords * sizeof(Word);

}  // namespace

std::optional<StreamRing> StreamRing::create() {
  // Growing a file past this limit would raise SIGXFSZ.
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < kRingFileBytes) return std::nullopt;
  Fd memory{::memfd_create("hvtrace-stream", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  // Allocating the pages here charges them to the reader, and not to the service.
  if (!memory || ::fallocate(memory.get(), 0, 0, kRingFileBytes) != 0 ||
      ::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return std::nullopt;
  }
  std::optional<StreamRing> ring = attach(memory);
  if (ring) ring->fd_ = std::move(memory);
  return ring;
}

std::optional<StreamRing> StreamRing::attach(const Fd& memory) {
  // Touching a file that has shrunk is a SIGBUS, and so is touching a hole among huge pages.
  const int seals = ::fcntl(memory.get(), F_GET_SEALS);
  struct stat info {};
  struct statfs kind {};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || ::fstat(memory.get(), &info) != 0 ||
      static_cast<size_t>(info.st_size) != kRingFileBytes || ::fstatfs(memory.get(), &kind) != 0 ||
      kind.f_type != TMPFS_MAGIC) {
    return std::nullopt;
  }
  Mapping mapping = map_shared(memory, kRingFileBytes);
  if (!mapping) return std::nullopt;
  return StreamRing(std::move(mapping));
}

std::optional<uint64_t> StreamRing::claim(size_t words) {
  oldest_ = std::clamp(released().load(std::memory_order_acquire), oldest_, written_);
  const uint64_t next_lap = (written_ + kWords - 1) / kWords * kWords;
  // An empty ring starts again at its first page, so a reader that keeps up touches little memory.
  if (oldest_ == written_) oldest_ = written_ = next_lap;
  const uint64_t position = written_ % kWords + words > kWords ? next_lap : written_;
  if (position + words - oldest_ > kWords) return std::nullopt;
  written_ = position + words;
  return position;
}

std::span<Word> StreamRing::at(uint64_t position, uint64_t words) const {
  if (words > kWords - position % kWords) return {};
  return {reinterpret_cast<Word*>(memory_.get() + kHeaderBytes) + position % kWords, words};
}

}  // namespace hvtrace::service
