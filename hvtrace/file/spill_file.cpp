#include "file/spill_file.hpp"

#include <fcntl.h>

#include <cstdlib>

#include "base/error.hpp"
#include "base/files.hpp"

namespace hvtrace {
namespace {

std::string spill_folder() {
  const char* chosen = std::getenv("TMPDIR");
  // /tmp is often memory.
  return chosen != nullptr && *chosen != '\0' ? chosen
         : ::access("/var/tmp", W_OK) == 0    ? "/var/tmp"
                                              : "/tmp";
}

}  // namespace

void SpillFile::append(std::string_view bytes) {
  if (!file_) {
    std::string path = spill_folder() + "/hvtrace-XXXXXX";
    file_.reset(::mkostemp(path.data(), O_CLOEXEC));
    if (!file_) fail();
    ::unlink(path.c_str());
  }
  if (!write_all(file_.get(), bytes)) fail();
  size_ += bytes.size();
}

void SpillFile::read(uint64_t& offset, void* into, size_t bytes) const {
  if (::pread(file_.get(), into, bytes, static_cast<off_t>(offset)) != static_cast<ssize_t>(bytes)) fail();
  offset += bytes;
}

void SpillFile::clear() {
  file_.reset();
  size_ = 0;
}

void SpillFile::fail() const {
  const int cause = errno;
  const std::string folder = spill_folder();
  errno = cause;
  throw_errno(failure_ + " in " + folder, "set TMPDIR to a folder with free space");
}

}  // namespace hvtrace
