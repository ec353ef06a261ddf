#include "file/blocks.hpp"

#include <xxhash.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <cstring>

#include "base/error.hpp"

namespace hvtrace::hvt {
namespace {

// Ending zstd's block after a part of this size gives each large column its own entropy tables.
constexpr size_t kOwnTablesBytes = 2048;

uint64_t checksum_of(std::string_view block) {
  block.remove_prefix(sizeof(BlockHeader::checksum));
  return XXH3_64bits(block.data(), block.size());
}

}  // namespace

BlockPacker::BlockPacker() : zstd_(ZSTD_createCCtx(), ZSTD_freeCCtx) {
  if (!zstd_) throw std::bad_alloc();
  ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_compressionLevel, 1);
}

std::string_view BlockPacker::pack(BlockHeader& header, std::span<const std::string_view> parts) {
  size_t plain_bytes = 0;
  for (const std::string_view part : parts) plain_bytes += part.size();
  block_.resize(std::max(block_.size(), sizeof header + ZSTD_compressBound(plain_bytes) + 8 * parts.size()));
  ZSTD_outBuffer out{block_.data(), block_.size(), sizeof header};
  ZSTD_CCtx_setPledgedSrcSize(zstd_.get(), plain_bytes);
  for (const std::string_view& part : parts) {
    ZSTD_inBuffer in{part.data(), part.size(), 0};
    const ZSTD_EndDirective then = &part == &parts.back()           ? ZSTD_e_end
                                   : part.size() >= kOwnTablesBytes ? ZSTD_e_flush
                                                                    : ZSTD_e_continue;
    const size_t left = ZSTD_compressStream2(zstd_.get(), &out, &in, then);
    if (ZSTD_getErrorCode(left) == ZSTD_error_memory_allocation) throw std::bad_alloc();
    if (ZSTD_isError(left) != 0 || in.pos != in.size || (then == ZSTD_e_end && left != 0)) {
      throw Error(std::string("cannot compress a block: ") + ZSTD_getErrorName(left));
    }
  }
  header.plain_bytes = static_cast<uint32_t>(plain_bytes);
  header.stored_bytes = static_cast<uint32_t>(out.pos - sizeof header);
  const std::string_view block(block_.data(), out.pos);
  std::memcpy(block_.data(), &header, sizeof header);
  header.checksum = checksum_of(block);
  std::memcpy(block_.data(), &header, sizeof header);
  return block;
}

bool checksum_holds(std::string_view block) {
  uint64_t stated = 0;
  std::memcpy(&stated, block.data(), sizeof stated);
  return stated == checksum_of(block);
}

bool unpack(const BlockHeader& header, std::string_view block, std::string& plain) {
  block.remove_prefix(sizeof header);
  plain.resize(header.plain_bytes);
  const size_t bytes = ZSTD_decompress(plain.data(), plain.size(), block.data(), block.size());
  // The block is not to blame for that.
  if (ZSTD_getErrorCode(bytes) == ZSTD_error_memory_allocation) throw std::bad_alloc();
  return bytes == plain.size();
}

}  // namespace hvtrace::hvt
