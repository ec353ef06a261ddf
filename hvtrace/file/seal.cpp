#include "file/seal.hpp"

#include <fcntl.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "file/blocks.hpp"
#include "file/definition_codec.hpp"
#include "file/trace_file.hpp"
#include "record/markers.hpp"

namespace hvtrace {
namespace {

using hvt::BlockType;

constexpr size_t kFullPartBytes = size_t{1} << 20;
// Counts that change can be longer, and compress worse.
constexpr size_t kSlackForASource = 32;

class Census final : public Consumer {
 public:
  void consume(std::span<const Event> events) override {
    for (const Event& event : events) {
      if (!is_marker(catalog().schema(event.schema))) ++records[catalog().lane(event.lane).source];
    }
  }

  std::unordered_map<SourceId, uint64_t> records;
};

// The blocks that end a file.
class Tail {
 public:
  Tail(uint64_t offset, std::vector<hvt::IndexEntry> before, const Census& found, const Catalog& whole)
      : offset_(offset), index_(std::move(before)) {
    for (const MachineInfo& machine : whole.machines()) define(BlockType::kCatalog, machine);
    for (const SourceInfo& source : std::span(whole.sources()).subspan(found.catalog().sources().size()))
      define(BlockType::kCatalog, source);
    end_block(BlockType::kCatalog);
    for (const SourceInfo& source : whole.sources()) {
      SourceStatus status = whole.status(source.id);
      const uint64_t kept = found.records.contains(source.id) ? found.records.at(source.id) : 0;
      const uint64_t lost = std::exchange(status.ledger.written, kept) - kept;
      status.ledger.lost += lost;
      sealed = {sealed.kept + kept, sealed.lost + lost};
      define(BlockType::kLedger, status);
    }
    end_block(BlockType::kLedger);

    const auto index_offset = static_cast<int64_t>(offset_ + bytes.size());
    for (const hvt::IndexEntry& entry : std::vector(index_)) {
      content_.append(reinterpret_cast<const char*>(&entry), sizeof entry);
      if (content_.size() >= kFullPartBytes) end_block(BlockType::kIndex);
    }
    end_block(BlockType::kIndex);
    hvt::BlockHeader end{.type = BlockType::kEnd, .first = index_offset};
    bytes += packer_.pack(end, {});
  }

  std::string bytes;
  Sealed sealed;

 private:
  void define(BlockType type, const Definition& definition) {
    hvt::append_definition(content_, definition);
    if (content_.size() >= kFullPartBytes) end_block(type);
  }

  void end_block(BlockType type) {
    if (content_.empty()) return;
    hvt::IndexEntry entry{offset_ + bytes.size(), {.type = type}};
    const std::string_view content = content_;
    bytes += packer_.pack(entry.header, {&content, 1});
    index_.push_back(entry);
    content_.clear();
  }

  uint64_t offset_;
  std::vector<hvt::IndexEntry> index_;
  hvt::BlockPacker packer_;
  std::string content_;
};

uint64_t end_of(const hvt::IndexEntry& block) {
  return block.offset + sizeof block.header + block.header.stored_bytes;
}

}  // namespace

std::optional<Sealed> seal(const std::string& path, const Catalog& whole) {
  const hvt::BlockFile torn(path);
  std::vector<hvt::IndexEntry> blocks = torn.blocks();
  const size_t room =
      Tail(torn.size(), blocks, {}, whole).bytes.size() + kSlackForASource * whole.sources().size();
  while (!blocks.empty() &&
         (end_of(blocks.back()) + room > torn.size() || blocks.back().header.type == BlockType::kIndex))
    blocks.pop_back();
  if (blocks.empty()) return std::nullopt;

  // Zeros end the file for a reader, and keep its space from other writers meanwhile.
  const auto offset = static_cast<off_t>(end_of(blocks.back()));
  const Fd file{::open(path.c_str(), O_WRONLY | O_CLOEXEC)};
  const auto put = [&](std::string_view bytes) {
    if (::lseek(file.get(), offset, SEEK_SET) < 0 || !write_all(file.get(), bytes))
      throw_errno("cannot close '" + path + "'");
  };
  put(std::string(sizeof(hvt::BlockHeader), '\0'));
  Census found;
  TraceFile(path).replay(found);
  const Tail tail(end_of(blocks.back()), blocks, found, whole);
  put(tail.bytes);
  if (::ftruncate(file.get(), offset + std::ssize(tail.bytes)) != 0)
    throw_errno("cannot close '" + path + "'");
  return tail.sealed;
}

}  // namespace hvtrace
