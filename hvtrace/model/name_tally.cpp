#include "model/name_tally.hpp"

#include "base/units.hpp"

namespace hvtrace {
namespace {

// An entry of the table, with its node and its bucket.
constexpr size_t kBytesOfName = 56;

}  // namespace

void NameTally::push_open(uint32_t name) {
  open_.push_back(name);
  ++by_name_[name].open;
}

void NameTally::keep_open(size_t depth) {
  for (; open_.size() > depth; open_.pop_back()) --by_name_[open_.back()].open;
}

bool NameTally::is_open(uint32_t name) const {
  const auto found = by_name_.find(name);
  return found != by_name_.end() && found->second.open > 0;
}

size_t NameTally::drop(uint32_t name, Fate fate) {
  const auto [entry, is_new] = by_name_.try_emplace(name);
  ++entry->second.dropped[raw(fate)];
  ++dropped_[raw(fate)];
  return is_new ? kBytesOfName : 0;
}

bool NameTally::take(uint32_t name, Fate fate) {
  const auto found = by_name_.find(name);
  if (found == by_name_.end() || found->second.dropped[raw(fate)] == 0) return false;
  --found->second.dropped[raw(fate)];
  --dropped_[raw(fate)];
  return true;
}

// The open names are left out: they are a small share of their slices, and are not cut back when those go.
size_t NameTally::bytes() const { return sizeof *this + by_name_.size() * kBytesOfName; }

}  // namespace hvtrace
