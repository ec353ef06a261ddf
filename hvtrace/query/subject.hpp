// What an expression is asked about, and the values that it finds there.
#pragma once

#include <optional>
#include <string>

#include "record/catalog.hpp"

namespace hvtrace::query {

// A record. A begin or an end may come with its other half, which lends it a duration and more arguments.
struct Subject {
  const Catalog& catalog;
  const Event& event;
  const Event* other_half = nullptr;

  std::optional<Nanos> duration() const;
};

// A value. Text points into the record, the catalog or the expression.
struct Datum {
  enum class Type : uint8_t { kMissing, kInteger, kReal, kText };

  static Datum of(Int128 number) { return {.type = Type::kInteger, .integer = number}; }
  static Datum of_real(double number) { return {.type = Type::kReal, .real = number}; }
  static Datum of_text(std::string_view bytes) { return {.type = Type::kText, .text = bytes}; }

  bool is_number() const { return type == Type::kInteger || type == Type::kReal; }
  double number() const { return type == Type::kReal ? real : static_cast<double>(integer); }
  // Text as it stands, or a number as `dump` names it: "HLT", "true", "0xffff". Empty if it has no name.
  std::optional<std::string> name() const;
  // Its name, or else its digits.
  std::string to_string() const;

  Type type = Type::kMissing;
  Int128 integer = 0;
  double real = 0;
  std::string_view text{};
  const Field* field = nullptr;  // Set for an argument.
};

Datum argument_of(const Event& event, const Schema& schema, size_t index);

// One thing that can be read from a record: `dur`, `machine`, `args.id`. It caches what it learns of each
// schema, so one thread uses it, with one trace.
class Property {
 public:
  enum class Key : uint8_t {
    kTs,
    kErr,
    kDur,
    kCpu,
    kPid,
    kTid,
    kFlow,
    kName,  // From here to kArgument they are text.
    kCategory,
    kKind,
    kMachine,
    kSource,
    kLane,
    kComm,
    kArgument,
  };

  // Of all keys but kArgument, in their order.
  static const std::vector<std::string>& names();
  // Empty unless `name` is one of names(), or starts with "args.".
  static std::optional<Property> named(std::string_view name);

  Key key() const { return key_; }
  const std::string& argument() const { return argument_; }
  Datum read(const Subject& subject) const;

 private:
  struct Known {
    bool filled = false;
    std::optional<size_t> index;
    std::string full_name;
  };

  Property(Key key, std::string_view argument) : key_(key), argument_(argument) {}
  const Known& known(const Catalog& catalog, SchemaId schema) const;
  Datum read_field(const Subject& subject) const;

  Key key_;
  std::string argument_;
  mutable std::vector<Known> known_;  // By schema.
};

}  // namespace hvtrace::query
