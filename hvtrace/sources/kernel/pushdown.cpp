#include "sources/kernel/pushdown.hpp"

#include <fnmatch.h>

#include <algorithm>

namespace hvtrace {
namespace {

using query::Datum;
using Key = query::Property::Key;
using Node = query::Expression::Node;
using Op = query::Expression::Op;
using Type = query::Expression::Type;

// As push_down() returns it.
using Filter = std::optional<std::string>;
const Filter kAll = "";
const Filter kNone = std::nullopt;

constexpr size_t kMaxTextBytes = 200;

Filter both(const Filter& left, const Filter& right) {
  if (left == kNone || right == kAll) return left;
  if (right == kNone || left == kAll) return right;
  return "(" + *left + "&&" + *right + ")";
}

Filter either(const Filter& left, const Filter& right) {
  if (left == kAll || right == kNone) return left;
  if (right == kAll || left == kNone) return right;
  return "(" + *left + "||" + *right + ")";
}

bool is_equality(Op op) { return op == Op::kEqual || op == Op::kNotEqual; }

// Each method gives a filter that passes at least the events for which a term comes out as `outcome`.
class FilterWriter {
 public:
  FilterWriter(const std::vector<Node>& nodes, const Tracepoint& tracepoint)
      : nodes_(nodes), tracepoint_(tracepoint), schema_(tracepoint.schema()) {}

  Filter condition(const Node& node, bool outcome) const {
    const Node& left = nodes_[node.left];
    const Node& right = nodes_[node.right];
    if (node.op == Op::kNot) return condition(left, !outcome);
    if (node.op == Op::kAnd || node.op == Op::kOr) {
      const auto join = (node.op == Op::kAnd) == outcome ? both : either;
      return join(condition(left, outcome), condition(right, outcome));
    }
    if (node.op < Op::kEqual || node.op > Op::kMatchesNot) return is_missing(node) && outcome ? kNone : kAll;
    if (is_missing(left) || is_missing(right)) return outcome ? kNone : kAll;
    if (left.property) return comparison(*left.property, node.op, right, outcome);
    // A glob is always on the right.
    return right.property ? comparison(*right.property, query::mirrored(node.op), left, outcome) : kAll;
  }

 private:
  bool is_missing(const Node& node) const {
    if (!node.property) return false;
    const Key key = node.property->key();
    if (key == Key::kArgument) return !schema_.find(node.property->argument());
    return key == Key::kDur || key == Key::kFlow || key == Key::kLane;
  }

  std::optional<Int128> integer_of(const Node& node) const {
    if (node.op == Op::kLiteral && node.number.type == Datum::Type::kInteger) return node.number.integer;
    // The parser writes -n as 0 - n.
    if (node.op != Op::kSubtract || integer_of(nodes_[node.left]) != 0 ||
        nodes_[node.right].op != Op::kLiteral)
      return std::nullopt;
    const std::optional<Int128> positive = integer_of(nodes_[node.right]);
    return positive ? std::optional(-*positive) : std::nullopt;
  }

  Filter comparison(const query::Property& property, Op op, const Node& other, bool outcome) const {
    const bool is_text = other.op == Op::kLiteral && other.type == Type::kText;
    const std::optional<Int128> number = integer_of(other);
    const Key key = property.key();
    if (key == Key::kName && is_text) return of_constant(schema_.full_name(), op, other.text, outcome);
    if (key == Key::kCategory && is_text) return of_constant(schema_.category, op, other.text, outcome);
    if (key == Key::kTid && number) return of_number({"common_pid", sizeof(Tid)}, true, op, *number, outcome);
    if (key != Key::kArgument) return kAll;

    const size_t index = *schema_.find(property.argument());
    const Field& field = schema_.fields[index];
    const Tracepoint::KernelField& raw_field = tracepoint_.kernel_field(index);
    const bool is_integer = field.type == FieldType::kInt || field.type == FieldType::kUint;
    if (raw_field.name.empty()) return kAll;
    if (number && (is_integer || field.type == FieldType::kAddress))
      return of_number(raw_field, field.type == FieldType::kInt, op, *number, outcome);
    if (!is_text || !is_equality(op)) return kAll;
    const bool equal = (op == Op::kEqual) == outcome;
    if (field.type == FieldType::kString) return of_text(raw_field, other.text, equal);
    return is_integer ? of_symbol(field, raw_field, other.text, equal) : kAll;
  }

  static Filter of_constant(const std::string& value, Op op, const std::string& text, bool outcome) {
    if (!is_equality(op) && op < Op::kMatches) return kAll;
    const bool alike = is_equality(op) ? value == text : ::fnmatch(text.c_str(), value.c_str(), 0) == 0;
    return (alike == (op == Op::kEqual || op == Op::kMatches)) == outcome ? kAll : kNone;
  }

  static Filter of_number(const Tracepoint::KernelField& field, bool is_signed, Op op, Int128 number,
                          bool outcome) {
    // The kernel would cut the number to the field's size.
    const Int128 limit = Int128{1} << (8 * field.bytes - (is_signed ? 1 : 0));
    if (op >= Op::kMatches || number >= limit || number < (is_signed ? -limit : 0)) return kAll;
    const auto sign = [&](const char* holds, const char* fails) { return outcome ? holds : fails; };
    return field.name +
           (op == Op::kEqual         ? sign("==", "!=")
            : op == Op::kNotEqual    ? sign("!=", "==")
            : op == Op::kLess        ? sign("<", ">=")
            : op == Op::kLessOrEqual ? sign("<=", ">")
            : op == Op::kGreater     ? sign(">", "<=")
                                     : sign(">=", "<")) +
           (is_signed ? std::to_string(static_cast<int64_t>(number))
                      : std::to_string(static_cast<uint64_t>(number)));
  }

  // The kernel compares no further than the field goes, so it may find a longer text equal.
  static Filter of_text(const Tracepoint::KernelField& field, const std::string& text, bool equal) {
    const auto is_plain = [](char byte) { return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\'; };
    if (text.empty() || text.size() > kMaxTextBytes || !std::all_of(text.begin(), text.end(), is_plain) ||
        (!equal && text.size() > field.bytes)) {
      return kAll;
    }
    return field.name + (equal ? "==\"" : "!=\"") + text + "\"";
  }

  static Filter of_symbol(const Field& field, const Tracepoint::KernelField& raw_field,
                          const std::string& name, bool equal) {
    // Flags that are joined have no symbol of their own.
    if (field.flags && name.find('|') != std::string::npos) return kAll;
    const bool is_signed = field.type == FieldType::kInt;
    Filter filter = equal ? kNone : kAll;
    for (const Symbol& symbol : field.symbols) {
      if (symbol.name != name || field.symbol_for(symbol.value) != name) continue;
      const Int128 value = is_signed ? Int128{static_cast<int64_t>(symbol.value)} : Int128{symbol.value};
      filter = (equal ? either : both)(filter, of_number(raw_field, is_signed, Op::kEqual, value, equal));
    }
    return filter;
  }

  const std::vector<Node>& nodes_;
  const Tracepoint& tracepoint_;
  const Schema& schema_;
};

}  // namespace

std::optional<std::string> push_down(const query::Expression& condition, const Tracepoint& tracepoint) {
  const Filter filter = FilterWriter(condition.nodes(), tracepoint).condition(condition.nodes().back(), true);
  return filter && filter->size() > kMaxFilterBytes ? kAll : filter;
}

}  // namespace hvtrace
