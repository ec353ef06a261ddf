// Preloaded into a trace-cmd that has only zstd, this makes it write its blocks with zlib, as older ones do.
#include <zlib.h>

#include <cstddef>

extern "C" [[gnu::visibility("default")]] size_t ZSTD_compress2(  // NOLINT(readability-identifier-naming)
    void* /*context*/, void* out, size_t room, const void* in, size_t size) {
  uLongf written = room;
  const int code = ::compress(static_cast<Bytef*>(out), &written, static_cast<const Bytef*>(in), size);
  return code == Z_OK ? written : ~size_t{0};
}
