#include "sources/kernel/page_decoder.hpp"

#include "base/error.hpp"
#include "sources/kernel/trace_page.hpp"

namespace hvtrace {

void PageDecoder::translate(wire::Report& report) {
  if (const auto* layout = std::get_if<wire::Layout>(&report)) define(*layout);
  if (const auto* pages = std::get_if<wire::Pages>(&report)) report = decode(*pages);
}

void PageDecoder::define(const wire::Layout& layout) {
  if (std::exchange(source_, layout.source) != layout.source) {
    types_.clear();
    weight_ = 0;
  }
  auto type = std::make_unique<Type>(Type{EntryLayout(layout.slots), layout.schema, layout.recorded});
  types_.resize(std::max(types_.size(), size_t{layout.type} + 1));
  std::unique_ptr<Type>& place = types_[layout.type];
  const size_t weight = weight_ + type->weight() - (place ? place->weight() : 0);
  if (weight > kMaxLayoutBytes) throw ProtocolError("it described too many tracepoints");
  weight_ = weight;
  place = std::move(type);
}

wire::Records PageDecoder::decode(const wire::Pages& pages) const {
  if (pages.bytes.size() > kMaxPagesBytes) throw ProtocolError("it sent too many pages at once");
  const size_t known_types = pages.source == source_ ? types_.size() : 0;
  Chunk chunk{.lost = pages.lost};
  // A record of the scheduler is half as large again as its entry.
  chunk.words.reserve(words_for(pages.bytes.size() * 3 / 2));
  const auto take = [&](const TraceEntry& entry) {
    const size_t number = entry.bytes.size() >= kCommonEntryBytes ? type_of_entry(entry.bytes) : SIZE_MAX;
    const Type* type = number < known_types ? types_[number].get() : nullptr;
    if (type == nullptr ||
        (type->recorded && !type->layout.append(entry.bytes, entry.ticks, type->schema, chunk)))
      ++chunk.count;
  };
  for (std::string_view left = pages.bytes; !left.empty();) {
    const std::optional<TracePage> page = TracePage::parse(left);
    if (!page) throw ProtocolError("it sent part of a page");
    if (!page->for_each_entry(take)) ++chunk.count;
    left.remove_prefix(page->bytes().size());
  }
  return {pages.source, pages.lane, std::move(chunk)};
}

}  // namespace hvtrace
