// Compressing, checking and unpacking the blocks of a .hvt file.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "file/format.hpp"

struct ZSTD_CCtx_s;

namespace hvtrace::hvt {

class BlockPacker {
 public:
  BlockPacker();

  // The block as it is stored, with `parts` one after another as its content. Completes `header`.
  // Valid until the next call.
  std::string_view pack(BlockHeader& header, std::span<const std::string_view> parts);

 private:
  std::shared_ptr<ZSTD_CCtx_s> zstd_;
  std::string block_;
};

// `block` is a header and its stored bytes.
bool checksum_holds(std::string_view block);
bool unpack(const BlockHeader& header, std::string_view block, std::string& plain);

}  // namespace hvtrace::hvt
