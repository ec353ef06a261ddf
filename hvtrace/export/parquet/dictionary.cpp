#include "export/parquet/dictionary.hpp"

#include <utility>

#include "base/text.hpp"

namespace hvtrace::columns {

Dictionary::Slot& Dictionary::slot_for(uint32_t hash, std::string_view text) {
  for (size_t index = hash;; ++index) {
    Slot& slot = slots_[index & (slots_.size() - 1)];
    if (slot.place < 0) return slot;
    if (slot.hash != hash) continue;
    const auto* offset = &offsets_[static_cast<size_t>(slot.place)];
    if (std::string_view(bytes_.data() + offset[0], bytes_.data() + offset[1]) == text) return slot;
  }
}

int32_t Dictionary::append(std::string_view text) {
  offsets_.push_back(static_cast<int32_t>(bytes_.append(text).size()));
  return static_cast<int32_t>(entries() - 1);
}

int32_t Dictionary::place_of(std::string_view text) {
  char all_bits = 0;
  for (const char byte : text) all_bits |= byte;
  const std::string repaired = (all_bits & 0x80) != 0 ? valid_utf8(text) : std::string();
  if (!repaired.empty()) text = repaired;
  if (!looks_up_) return append(text);

  const auto hash = static_cast<uint32_t>(std::hash<std::string_view>()(text));
  Slot& slot = slot_for(hash, text);
  if (slot.place >= 0) return slot.place;
  const int32_t place = append(text);
  slot = {hash, place};
  if (2 * offsets_.size() > slots_.size()) {
    for (const Slot& old : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      size_t index = old.hash;
      while (old.place >= 0 && slots_[index & (slots_.size() - 1)].place >= 0) ++index;
      if (old.place >= 0) slots_[index & (slots_.size() - 1)] = old;
    }
  }
  return place;
}

void Dictionary::clear() {
  offsets_.resize(1);
  bytes_.clear();
  looks_up_ = true;
  slots_.assign(slots_.size(), {});
}

}  // namespace hvtrace::columns
