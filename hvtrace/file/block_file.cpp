#include "file/block_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstring>

#include "base/error.hpp"
#include "file/blocks.hpp"

namespace hvtrace::hvt {

BlockFile::BlockFile(std::string path)
    : path_(std::move(path)), fd_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat info {};
  if (!fd_ || ::fstat(fd_.get(), &info) != 0) {
    throw_errno("cannot read '" + path_ + "'",
                errno == EACCES ? "ask its owner for access" : "check the path");
  }
  if (!S_ISREG(info.st_mode))
    throw Error("'" + path_ + "' is not a regular file; give the path of a .hvt file");
  size_ = static_cast<uint64_t>(info.st_size);

  // A file that was cut inside its header is a trace with no blocks.
  std::string magic(std::min<uint64_t>(size_, kMagic.size()), '\0');
  if (!read_at(0, magic.data(), magic.size()) || !kMagic.starts_with(magic)) {
    throw Error("'" + path_ + "' is not an hvtrace trace; give a .hvt file that `hvtrace record` wrote");
  }
  if (size_ < kFileHeaderBytes) return;
  read_at(kMagic.size(), &version_, sizeof version_);
  if (version_ > kVersion) {
    throw Error("'" + path_ + "' has format version " + std::to_string(version_) +
                ", and this hvtrace reads up to " + std::to_string(kVersion) + "; upgrade hvtrace");
  }
  ended_ = load_index();
  if (!ended_) blocks_ = scan(kFileHeaderBytes);
}

bool BlockFile::read_at(uint64_t offset, void* into, size_t bytes) const {
  const ssize_t got = TEMP_FAILURE_RETRY(::pread(fd_.get(), into, bytes, static_cast<off_t>(offset)));
  if (got < 0) throw_errno("cannot read '" + path_ + "'", "check the disk");
  return static_cast<size_t>(got) == bytes;
}

bool BlockFile::fits(const IndexEntry& block) const {
  // Type 0 is what a crash leaves where the file grew but its data was never written.
  return block.header.type != BlockType{} && block.offset <= size_ &&
         sizeof block.header + block.header.stored_bytes <= size_ - block.offset &&
         block.header.plain_bytes <= kMaxPlainBytes && block.header.stored_bytes <= 2 * kMaxPlainBytes;
}

std::vector<IndexEntry> BlockFile::scan(uint64_t offset) const {
  std::vector<IndexEntry> found;
  for (IndexEntry block{offset, {}}; read_at(block.offset, &block.header, sizeof block.header) && fits(block);
       block.offset += sizeof block.header + block.header.stored_bytes) {
    found.push_back(block);
  }
  return found;
}

bool BlockFile::load_index() {
  if (size_ < kFileHeaderBytes + sizeof(BlockHeader)) return false;
  IndexEntry end{size_ - sizeof(BlockHeader), {}};
  if (!read_at(end.offset, &end.header, sizeof end.header) || end.header.type != BlockType::kEnd ||
      !intact(end) || end.header.first < 0 || static_cast<uint64_t>(end.header.first) > end.offset) {
    return false;
  }
  std::string content;
  for (const IndexEntry& part : scan(static_cast<uint64_t>(end.header.first))) {
    if (part.offset == end.offset) return true;
    if (!read(part, content) || content.size() % sizeof(IndexEntry) != 0) return false;
    for (size_t at = 0; part.header.type == BlockType::kIndex && at < content.size();
         at += sizeof(IndexEntry)) {
      IndexEntry block;
      std::memcpy(&block, &content[at], sizeof block);
      const bool in_order = blocks_.empty() || block.offset >= blocks_.back().offset + sizeof(BlockHeader);
      if (!in_order || !fits(block)) return false;
      blocks_.push_back(block);
    }
  }
  return false;
}

bool BlockFile::intact(const IndexEntry& block) {
  if (!fits(block)) return false;
  stored_.resize(sizeof block.header + block.header.stored_bytes);
  return read_at(block.offset, stored_.data(), stored_.size()) && checksum_holds(stored_) &&
         std::memcmp(stored_.data(), &block.header, sizeof block.header) == 0;
}

bool BlockFile::read(const IndexEntry& block, std::string& content) {
  return intact(block) && unpack(block.header, stored_, content);
}

}  // namespace hvtrace::hvt
