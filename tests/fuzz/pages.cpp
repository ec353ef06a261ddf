// A guest's layouts and raw ftrace pages into the host's decoder.
#include "fuzz/target.hpp"
#include "sources/kernel/page_decoder.hpp"

namespace hvtrace::fuzz {
namespace {

// Its slots follow it.
struct LayoutHead {
  uint16_t type;
  uint8_t recorded;
  uint8_t slots;
};

struct PackedSlot {
  uint32_t offset;
  uint16_t size;
  uint8_t storage;
  uint8_t text;
};

void fuzz_pages(std::string_view bytes) {
  Input input(bytes);
  PageDecoder decoder;
  for (int layouts = input.take<uint8_t>() % 8; layouts > 0; --layouts) {
    const auto head = input.take<LayoutHead>();
    wire::Layout layout{{}, head.type, head.recorded != 0, LocalSchemaId{head.type}};
    while (layout.slots.size() < head.slots) {
      const auto slot = input.take<PackedSlot>();
      layout.slots.push_back({slot.offset, slot.size, FieldStorage{slot.storage}, slot.text != 0});
    }
    wire::Report report = std::move(layout);
    decoder.translate(report);
  }
  const std::string_view pages = input.bytes();
  wire::Report report = wire::Pages{{}, {}, std::string(pages)};
  decoder.translate(report);
  const Chunk& chunk = std::get<wire::Records>(report).chunk;
  require(chunk.words.size() <= 6 * pages.size(), "records are in proportion to their pages");
  uint64_t records = 0;
  for (size_t at = 0; at != chunk.words.size(); ++records) {
    require(chunk.words.size() - at >= kHeaderWords, "a record has a header");
    const size_t words = RecordHeader::unpack(chunk.words[at + 1]).words;
    require(words >= kHeaderWords && words <= chunk.words.size() - at, "the records' lengths add up");
    at += words;
  }
  require(records <= chunk.count, "every record is counted");
}

Seeds seeds_for_pages() {
  std::string layout = bytes_of(uint8_t{1}, LayoutHead{7, 1, 5});
  for (uint8_t storage = 0; storage < 5; ++storage) layout += bytes_of(PackedSlot{8, 4, storage, 1});
  const auto header = [](uint32_t kind) { return bytes_of(kind | 3U << 5); };
  const std::string entry = bytes_of(uint32_t{7}, uint32_t{42}, uint16_t{4}, uint16_t{4}) + "some text...";
  Seeds all;
  for (const std::string& first :
       {header(0) + bytes_of(uint32_t{28}) + entry, header(29) + bytes_of(uint32_t{4}),
        header(30) + bytes_of(uint32_t{1}), header(31) + bytes_of(uint32_t{1})}) {
    const std::string items = first + header(6) + entry;
    const std::string page = bytes_of(uint64_t{1000}, uint64_t{items.size()}) + items;
    all.push_back(layout + page + page);
  }
  return all;
}

}  // namespace

const Target kPages{"pages", fuzz_pages, seeds_for_pages};

}  // namespace hvtrace::fuzz
