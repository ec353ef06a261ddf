// Finds and reads the blocks of a .hvt file, which is untrusted and may be cut short.
#pragma once

#include <string>
#include <vector>

#include "base/handles.hpp"
#include "file/format.hpp"

namespace hvtrace::hvt {

class BlockFile {
 public:
  // Throws Error if the file is missing, is not a trace, or has a newer format.
  explicit BlockFile(std::string path);

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }
  uint32_t version() const { return version_; }
  // Whether its writer finished it.
  bool ended() const { return ended_; }
  // Every whole block before the index, in the file's order.
  const std::vector<IndexEntry>& blocks() const { return blocks_; }

  // Both are false for a damaged block.
  bool intact(const IndexEntry& block);
  bool read(const IndexEntry& block, std::string& content);
  // The block that was last read or found intact, header and all.
  std::string_view stored() const { return stored_; }
  void free_buffer() { std::string().swap(stored_); }

 private:
  bool read_at(uint64_t offset, void* into, size_t bytes) const;
  bool fits(const IndexEntry& block) const;
  std::vector<IndexEntry> scan(uint64_t offset) const;
  bool load_index();

  std::string path_;
  Fd fd_;
  uint64_t size_ = 0;
  uint32_t version_ = kVersion;
  bool ended_ = false;
  std::vector<IndexEntry> blocks_;
  std::string stored_;
};

}  // namespace hvtrace::hvt
