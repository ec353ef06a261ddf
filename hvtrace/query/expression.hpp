// The expression language of --where and agg. docs/analysis.md is its reference.
#pragma once

#include <vector>

#include "query/subject.hpp"

namespace hvtrace::query {

class Lexer;

// It caches what it learns of a trace's schemas: each thread and each trace needs its own copy.
class Expression {
 public:
  enum class Op : uint8_t {
    kLiteral,
    kProperty,
    kNot,
    kOr,
    kAnd,
    kEqual,
    kNotEqual,
    kLess,
    kLessOrEqual,
    kGreater,
    kGreaterOrEqual,
    kMatches,
    kMatchesNot,
    kBitAnd,
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,
    kRemainder,
  };
  // kAny is an argument, whose type only a record can tell.
  enum class Type : uint8_t { kAny, kTruth, kNumber, kDuration, kText };
  struct Node {
    Op op = Op::kLiteral;
    Type type = Type::kAny;
    size_t left = 0;  // Indices of earlier nodes.
    size_t right = 0;
    Datum number{};      // A literal that is not text.
    std::string text{};  // One that is.
    std::optional<Property> property{};
  };

  // A condition. Throws UsageError, which names the column.
  explicit Expression(std::string_view condition);
  // A value, as far as it goes in `lexer`. In it, `args.` may be left out.
  explicit Expression(Lexer& lexer);

  bool matches(const Subject& subject) const { return holds(nodes_.back(), subject); }
  // Valid until the next call, and as long as the subject.
  Datum evaluate(const Subject& subject) const { return value(nodes_.back(), subject); }

  Type type() const { return nodes_.back().type; }
  bool uses(Property::Key key) const;
  bool uses_argument_of(const Schema& schema) const;
  // A sentence for each argument that it names and no event of the catalog has.
  std::vector<std::string> unknown_arguments(const Catalog& catalog) const;
  // The root is the last.
  const std::vector<Node>& nodes() const { return nodes_; }
  // As evaluate() and matches(), for one of those.
  Datum value(const Node& node, const Subject& subject) const;
  bool holds(const Node& node, const Subject& subject) const;

 private:
  std::vector<Node> nodes_;
};

// The comparison that says the same with its sides swapped.
Expression::Op mirrored(Expression::Op op);

}  // namespace hvtrace::query
