#include "query/expression.hpp"

#include <fnmatch.h>

#include <cmath>
#include <compare>

#include "base/text.hpp"

namespace hvtrace::query {
namespace {

using Op = Expression::Op;

bool is_plain_text(const Datum& datum) {
  return datum.type == Datum::Type::kText &&
         (datum.field == nullptr || datum.field->type != FieldType::kBytes);
}

// A number meets text by its name, if it has one.
std::partial_ordering order_of(const Datum& left, const Datum& right) {
  if (left.type == Datum::Type::kInteger && right.type == Datum::Type::kInteger)
    return left.integer <=> right.integer;
  if (left.is_number() && right.is_number()) return left.number() <=> right.number();
  if (is_plain_text(left) && is_plain_text(right)) return left.text <=> right.text;
  const auto left_name = left.name();
  const auto right_name = right.name();
  if (left_name && right_name) return *left_name <=> *right_name;
  return std::partial_ordering::unordered;
}

bool compare(Op op, const Datum& left, const Datum& right) {
  if (left.type == Datum::Type::kMissing || right.type == Datum::Type::kMissing) return false;
  if (op >= Op::kMatches) {
    return (::fnmatch(right.to_string().c_str(), left.to_string().c_str(), 0) == 0) == (op == Op::kMatches);
  }
  const std::partial_ordering order = order_of(left, right);
  return op == Op::kEqual         ? std::is_eq(order)
         : op == Op::kNotEqual    ? !std::is_eq(order)
         : op == Op::kLess        ? std::is_lt(order)
         : op == Op::kLessOrEqual ? std::is_lteq(order)
         : op == Op::kGreater     ? std::is_gt(order)
                                  : std::is_gteq(order);
}

// What cannot be computed is missing. Results stay far enough from 128 bits for one sum not to overflow.
Datum compute_integers(Op op, Int128 left, Int128 right) {
  constexpr Int128 kLimit = Int128{1} << 80;
  if (op >= Op::kDivide && right == 0) return {};
  if (op == Op::kMultiply && std::abs(static_cast<double>(left) * static_cast<double>(right)) > 0x1p81)
    return {};
  const Int128 result = op == Op::kBitAnd     ? left & right
                        : op == Op::kAdd      ? left + right
                        : op == Op::kSubtract ? left - right
                        : op == Op::kMultiply ? left * right
                        : op == Op::kDivide   ? left / right
                                              : left % right;
  return result > -kLimit && result < kLimit ? Datum::of(result) : Datum{};
}

Datum compute(Op op, const Datum& left, const Datum& right) {
  if (!left.is_number() || !right.is_number()) return {};
  if (left.type == Datum::Type::kInteger && right.type == Datum::Type::kInteger) {
    return compute_integers(op, left.integer, right.integer);
  }
  const double a = left.number();
  const double b = right.number();
  if (op == Op::kBitAnd || (op >= Op::kDivide && b == 0)) return {};
  return Datum::of_real(op == Op::kAdd        ? a + b
                        : op == Op::kSubtract ? a - b
                        : op == Op::kMultiply ? a * b
                        : op == Op::kDivide   ? a / b
                                              : std::fmod(a, b));
}

}  // namespace

Op mirrored(Op op) {
  return op == Op::kLess             ? Op::kGreater
         : op == Op::kGreater        ? Op::kLess
         : op == Op::kLessOrEqual    ? Op::kGreaterOrEqual
         : op == Op::kGreaterOrEqual ? Op::kLessOrEqual
                                     : op;
}

Datum Expression::value(const Node& node, const Subject& subject) const {
  if (node.op == Op::kLiteral) return node.type == Type::kText ? Datum::of_text(node.text) : node.number;
  if (node.property) return node.property->read(subject);
  if (node.op < Op::kBitAnd) return Datum::of(holds(node, subject) ? 1 : 0);
  return compute(node.op, value(nodes_[node.left], subject), value(nodes_[node.right], subject));
}

bool Expression::holds(const Node& node, const Subject& subject) const {
  const Node& left = nodes_[node.left];
  const Node& right = nodes_[node.right];
  if (node.op == Op::kNot) return !holds(left, subject);
  if (node.op == Op::kOr) return holds(left, subject) || holds(right, subject);
  if (node.op == Op::kAnd) return holds(left, subject) && holds(right, subject);
  if (node.op >= Op::kEqual && node.op <= Op::kMatchesNot) {
    return compare(node.op, value(left, subject), value(right, subject));
  }
  const Datum datum = value(node, subject);
  return datum.is_number() ? datum.number() != 0 : !datum.text.empty();
}

bool Expression::uses(Property::Key key) const {
  return std::any_of(nodes_.begin(), nodes_.end(),
                     [key](const Node& node) { return node.property && node.property->key() == key; });
}

bool Expression::uses_argument_of(const Schema& schema) const {
  if (uses(Property::Key::kFlow) && schema.find(FieldType::kFlow)) return true;
  return std::any_of(nodes_.begin(), nodes_.end(), [&](const Node& node) {
    return node.property && schema.find(node.property->argument());
  });
}

std::vector<std::string> Expression::unknown_arguments(const Catalog& catalog) const {
  std::vector<std::string> sentences;
  for (const Node& node : nodes_) {
    if (!node.property || node.property->key() != Property::Key::kArgument) continue;
    const std::string& name = node.property->argument();
    const auto has_it = [&](const Schema& schema) { return schema.find(name).has_value(); };
    if (std::any_of(catalog.schemas().begin(), catalog.schemas().end(), has_it)) continue;
    std::vector<std::string> known = Property::names();
    for (const Schema& schema : catalog.schemas()) {
      for (const Field& field : schema.fields) known.push_back(field.name);
    }
    const Suggestion close = nearest(name, known);
    sentences.push_back(
        "no event in the trace has an argument '" + name + "'; " +
        (close.edits <= 2 ? "did you mean '" + close.text + "'?" : "`hvtrace dump` shows theirs"));
  }
  return sentences;
}

}  // namespace hvtrace::query
