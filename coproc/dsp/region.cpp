#include "region.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <bit>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"

namespace hvtrace::dsp {
namespace {

static_assert(std::endian::native == std::endian::little);
static_assert(offsetof(hvt_dsp_region, head) == 128 && offsetof(hvt_dsp_region, reader) == 256 &&
              sizeof(hvt_dsp_region) == 384);

std::optional<uint64_t> parse_number(std::string_view text) {
  return text.starts_with("0x") ? parse_integer<uint64_t>(text.substr(2), 16) : parse_integer<uint64_t>(text);
}

std::optional<uint64_t> size_of_uio_map(dev_t device) {
  return parse_number(read_line("/sys/dev/char/" + std::to_string(major(device)) + ":" +
                                std::to_string(minor(device)) + "/maps/map0/size"));
}

}  // namespace

Region::Region(const std::string& spec) : spec_(spec) {
  std::string path = spec;
  // Names that come from a device tree have an @ of their own.
  if (const size_t at = spec.rfind('@'); at != std::string::npos && ::access(spec.c_str(), F_OK) != 0 &&
                                         spec.find('/', at) == std::string::npos) {
    path.resize(at);
    const std::optional<uint64_t> offset = parse_number(spec.substr(at + 1));
    if (!offset || *offset % 4 != 0 || *offset > INT64_MAX / 2) {
      throw UsageError("'" + spec.substr(at + 1) + "' is no offset; give a multiple of 4, such as 0x10000");
    }
    offset_ = *offset;
  }

  // O_SYNC asks /dev/mem for an uncached mapping.
  fd_.reset(::open(path.c_str(), O_RDWR | O_SYNC | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  struct stat info {};
  if (!fd_ || ::fstat(fd_.get(), &info) != 0) {
    throw_errno("cannot open '" + path + "'", "--dsp needs to read and write the DSP's shared memory");
  }
  if (S_ISREG(info.st_mode)) {
    size_ = static_cast<uint64_t>(info.st_size);
  } else if (const auto size = S_ISCHR(info.st_mode) ? size_of_uio_map(info.st_rdev) : std::nullopt) {
    size_ = *size;
    uio_ = true;
  }
  if (offset_ + sizeof(hvt_dsp_region) > size_) {
    throw Error("'" + path + "' has " + format_count(size_) +
                " bytes, too few for a trace region at offset " + format_count(offset_) +
                "; check the path and the offset");
  }
  if (!reach(0)) throw_errno("cannot map '" + path + "'", "for a pipe or a serial port, use --dsp-log");

  // One file may hold several cores' regions.
  struct flock lock {};
  lock.l_type = F_WRLCK;
  lock.l_start = static_cast<off_t>(offset_);
  lock.l_len = 1;
  if (::fcntl(fd_.get(), F_OFD_SETLK, &lock) != 0 && errno == EAGAIN) {
    throw Error("another process is reading '" + spec + "'; a ring has one reader, so end that one first");
  }
}

bool Region::reach(uint64_t body_words) {
  const uint64_t bytes = sizeof(hvt_dsp_region) + body_words * sizeof(uint32_t);
  if (bytes <= mapped_) return true;
  if (offset_ + bytes > size_) return false;
  // To UIO, mmap's offset is the number of a map.
  const uint64_t from = uio_ ? 0 : offset_ - offset_ % static_cast<uint64_t>(::sysconf(_SC_PAGESIZE));
  Mapping larger = map_shared(fd_, offset_ - from + bytes, static_cast<off_t>(from));
  if (!larger) return false;
  mapping_ = std::move(larger);
  start_ = mapping_.get() + (offset_ - from);
  mapped_ = bytes;
  return true;
}

}  // namespace hvtrace::dsp
