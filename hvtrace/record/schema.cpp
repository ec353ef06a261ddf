#include "record/schema.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/units.hpp"

namespace hvtrace {

std::optional<std::string> Field::symbol_for(uint64_t value) const {
  for (const Symbol& symbol : symbols) {
    if (symbol.value == value) return symbol.name;
  }
  if (!flags) return std::nullopt;
  std::string names;
  for (const Symbol& symbol : symbols) {
    if (symbol.value == 0 || (value & symbol.value) != symbol.value) continue;
    names += (names.empty() ? "" : "|") + symbol.name;
    value &= ~symbol.value;
  }
  if (names.empty()) return std::nullopt;
  if (value != 0) {
    std::array<char, 16> digits{};
    names.append("|0x").append(digits.data(), std::to_chars(digits.begin(), digits.end(), value, 16).ptr);
  }
  return names;
}

std::optional<size_t> Schema::find(std::string_view field) const {
  for (size_t i = 0; i < fields.size(); ++i) {
    if (fields[i].name == field) return i;
  }
  return std::nullopt;
}

std::optional<size_t> Schema::find(FieldType type) const {
  for (size_t i = 0; i < fields.size(); ++i) {
    if (fields[i].type == type) return i;
  }
  return std::nullopt;
}

uint64_t Schema::tail_mask() const {
  uint64_t mask = 0;
  for (size_t i = 0; i < fields.size(); ++i) {
    if (has_tail(fields[i].type)) mask |= uint64_t{1} << i;
  }
  return mask;
}

bool Schema::valid() const {
  const auto short_name = [](const auto& item) { return item.name.size() <= kMaxNameBytes; };
  if (name.empty() || !short_name(*this) || category.size() > kMaxNameBytes) return false;
  if (kind > EventKind::kLast || fields.size() > kMaxFields) return false;
  if (fields.empty()) return kind != EventKind::kSpan && kind != EventKind::kCounter;
  for (size_t i = 0; i < fields.size(); ++i) {
    const Field& field = fields[i];
    if (field.type > FieldType::kLast || !short_name(field) || field.symbols.size() > kMaxSymbols)
      return false;
    if (!std::all_of(field.symbols.begin(), field.symbols.end(), short_name)) return false;
    if ((field.type == FieldType::kDuration) != (kind == EventKind::kSpan && i == 0)) return false;
  }
  return kind != EventKind::kCounter || fields[0].type <= FieldType::kBool;
}

std::string_view name_of(EventKind kind) {
  constexpr std::array<std::string_view, 5> kNames{"instant", "begin", "end", "span", "counter"};
  return kNames.at(raw(kind));
}

std::string_view name_of(FieldType type) {
  constexpr std::array<std::string_view, 10> kNames{"int",   "uint",    "float", "bool", "string",
                                                    "bytes", "address", "flow",  "time", "duration"};
  return kNames.at(raw(type));
}

}  // namespace hvtrace
