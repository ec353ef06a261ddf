// What the records of one event look like.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hvtrace {

// The values of both enums are stored in files, and match those of the C interface.
enum class EventKind : uint8_t { kInstant, kBegin, kEnd, kSpan, kCounter, kLast = kCounter };

enum class FieldType : uint8_t {
  kInt,
  kUint,
  kFloat,
  kBool,
  kString,
  kBytes,
  kAddress,
  kFlow,      // Links records with the same value, across sources. 0 links nothing.
  kTime,      // A reading of the source's clock; trace time once merged. 0 means unknown.
  kDuration,  // Ticks from the record's time; nanoseconds once merged. The first field of every span.
  kLast = kDuration,
};

constexpr bool has_tail(FieldType type) { return type == FieldType::kString || type == FieldType::kBytes; }

inline constexpr size_t kMaxFields = 64;
inline constexpr size_t kMaxNameBytes = 256;
inline constexpr size_t kMaxSymbols = 2048;
// A record has 16 bits for the id.
inline constexpr size_t kMaxSchemasPerSource = 65'535;

struct Symbol {
  uint64_t value = 0;
  std::string name;

  bool operator==(const Symbol&) const = default;
  static void members(auto& self, auto&& visit) { visit(self.value, self.name); }
};

struct Field {
  std::string name;
  FieldType type = FieldType::kInt;
  std::vector<Symbol> symbols{};
  bool flags = false;  // The symbols name bits, which combine.

  // The name of `value`, such as "HLT" or "GFP_DMA|GFP_ZERO", if it has one.
  std::optional<std::string> symbol_for(uint64_t value) const;

  bool operator==(const Field&) const = default;
  static void members(auto& self, auto&& visit) { visit(self.name, self.type, self.symbols, self.flags); }
};

struct Schema {
  std::string category;
  std::string name;
  EventKind kind = EventKind::kInstant;
  std::vector<Field> fields{};

  std::string full_name() const { return category.empty() ? name : category + ":" + name; }
  std::optional<size_t> find(std::string_view field) const;
  std::optional<size_t> find(FieldType type) const;
  // Bit i is set if field i has its bytes in the record's tail.
  uint64_t tail_mask() const;
  // Whether it keeps the limits and rules above. Check every schema that comes from outside.
  bool valid() const;

  bool operator==(const Schema&) const = default;
  static void members(auto& self, auto&& visit) { visit(self.category, self.name, self.kind, self.fields); }
};

std::string_view name_of(EventKind kind);
std::string_view name_of(FieldType type);

}  // namespace hvtrace
