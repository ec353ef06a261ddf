// Decodes a block of events a few at a time, so that they are still in the cache when they are used.
#pragma once

#include <memory>
#include <string_view>

#include "file/columns.hpp"

namespace hvtrace::hvt {

// The content is untrusted. It and the catalog must outlive the decoder.
class ColumnDecoder {
 public:
  ColumnDecoder(const BlockHeader& header, std::string_view content, const Catalog& catalog);
  ~ColumnDecoder();

  // Replaces the events of `out` with the next ones, at most `max_records`. False if the content is
  // malformed, or names a lane or schema that the catalog lacks; the decoder is then done.
  bool next(DecodedBlock& out, size_t max_records);
  bool done() const { return done_; }

 private:
  class State;

  BlockHeader header_;
  std::string_view content_;
  const Catalog& catalog_;
  std::unique_ptr<State> state_;  // Null before the first call.
  bool done_ = false;
};

}  // namespace hvtrace::hvt
