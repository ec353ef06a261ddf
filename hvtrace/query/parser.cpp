// Builds an Expression's nodes from its text, and checks their types.
#include <array>

#include "base/text.hpp"
#include "query/expression.hpp"
#include "query/lexer.hpp"

namespace hvtrace::query {
namespace {

using Op = Expression::Op;
using Type = Expression::Type;
using Node = Expression::Node;

constexpr int kMaxNesting = 64;

struct Operator {
  std::string_view sign;
  Op op;
  int strength;
};
// Unlike in C, & binds tighter than a comparison.
constexpr std::array<Operator, 16> kOperators{{
    {"||", Op::kOr, 1},
    {"&&", Op::kAnd, 2},
    {"==", Op::kEqual, 3},
    {"!=", Op::kNotEqual, 3},
    {"<", Op::kLess, 3},
    {"<=", Op::kLessOrEqual, 3},
    {">", Op::kGreater, 3},
    {">=", Op::kGreaterOrEqual, 3},
    {"~", Op::kMatches, 3},
    {"!~", Op::kMatchesNot, 3},
    {"&", Op::kBitAnd, 4},
    {"+", Op::kAdd, 5},
    {"-", Op::kSubtract, 5},
    {"*", Op::kMultiply, 6},
    {"/", Op::kDivide, 6},
    {"%", Op::kRemainder, 6},
}};

Type type_of(Property::Key key) {
  if (key == Property::Key::kArgument) return Type::kAny;
  return key <= Property::Key::kDur   ? Type::kDuration
         : key < Property::Key::kName ? Type::kNumber
                                      : Type::kText;
}

class Parser {
 public:
  Parser(Lexer& lexer, bool bare_arguments, std::vector<Node>& nodes)
      : lexer_(lexer), bare_arguments_(bare_arguments), nodes_(nodes) {}

  size_t binary(int weakest) {
    size_t left = unary();
    while (lexer_.peek().type == Token::Type::kSign) {
      const auto is_next = [&](const Operator& known) { return known.sign == lexer_.peek().text; };
      const auto* found = std::find_if(kOperators.begin(), kOperators.end(), is_next);
      if (found == kOperators.end() || found->strength < weakest) break;
      const size_t at = lexer_.take().start;
      left = combine(found->op, left, binary(found->strength + 1), at);
    }
    return left;
  }

  void require_condition(size_t node, size_t at) const {
    if (nodes_[node].type == Type::kText)
      lexer_.fail(at, "text is no condition; compare it, as in name == \"a:b\"");
  }

 private:
  size_t add(Node node) {
    nodes_.push_back(std::move(node));
    return nodes_.size() - 1;
  }

  size_t unary() {
    const size_t at = lexer_.peek().start;
    if (++nesting_ > kMaxNesting) lexer_.fail(at, "this is nested more than 64 deep; simplify it");
    size_t node = 0;
    if (lexer_.accept("!")) {
      const size_t operand = unary();
      require_condition(operand, at);
      node = add({Op::kNot, Type::kTruth, operand});
    } else if (lexer_.accept("-")) {
      const size_t zero = add({.type = Type::kNumber, .number = Datum::of(0)});
      node = combine(Op::kSubtract, zero, unary(), at);
    } else if (lexer_.accept("(")) {
      node = binary(0);
      lexer_.expect(")");
    } else {
      node = add(leaf(lexer_.take()));
    }
    --nesting_;
    return node;
  }

  Node leaf(const Token& token) const {
    if (token.type == Token::Type::kString) return {.type = Type::kText, .text = token.text};
    if (token.type == Token::Type::kNumber) {
      return {.type = token.is_duration ? Type::kDuration : Type::kNumber, .number = token.number};
    }
    if (token.type != Token::Type::kWord) lexer_.fail(token.start, "a field or a value is missing");
    if (token.text == "true" || token.text == "false") {
      return {.type = Type::kTruth, .number = Datum::of(token.text == "true" ? 1 : 0)};
    }
    if (token.text == "args" || token.text == "args.")
      lexer_.fail(token.start, "name the argument, as in args.id");
    std::optional<Property> property = Property::named(token.text);
    if (!property && bare_arguments_) property = Property::named("args." + token.text);
    if (property) return {.op = Op::kProperty, .type = type_of(property->key()), .property = property};
    const Suggestion close = nearest(token.text, Property::names());
    lexer_.fail(token.start,
                "there is no field '" + token.text + "'; write " +
                    (close.edits <= 2 && close.edits < token.text.size() ? close.text + ", " : "") + "args." +
                    token.text + " for an argument, or \"" + token.text + "\" for text");
  }

  Type check_comparison(Op op, const Node& left, const Node& right, size_t at) const {
    if (op >= Op::kMatches && (right.op != Op::kLiteral || right.type != Type::kText)) {
      lexer_.fail(at, "a glob in quotes must follow, as in name ~ \"sched:*\"");
    }
    if (left.type != Type::kAny && right.type != Type::kAny &&
        (left.type == Type::kText) != (right.type == Type::kText)) {
      lexer_.fail(at, "this compares text with a number; only text goes in quotes");
    }
    if (left.type == Type::kTruth && op != Op::kEqual && op != Op::kNotEqual) {
      lexer_.fail(at, "comparisons do not chain; join them with &&");
    }
    return Type::kTruth;
  }

  size_t combine(Op op, size_t left, size_t right, size_t at) {
    const auto either_is = [&](Type type) { return nodes_[left].type == type || nodes_[right].type == type; };
    Type type = Type::kTruth;
    if (op <= Op::kAnd) {
      require_condition(left, at);
      require_condition(right, at);
    } else if (op <= Op::kMatchesNot) {
      type = check_comparison(op, nodes_[left], nodes_[right], at);
    } else if (either_is(Type::kText)) {
      lexer_.fail(at, "arithmetic needs numbers, not text");
    } else {
      const bool ratio = op == Op::kDivide && nodes_[right].type == Type::kDuration;
      type = either_is(Type::kDuration) && !ratio ? Type::kDuration : Type::kNumber;
    }
    return add({op, type, left, right});
  }

  Lexer& lexer_;
  bool bare_arguments_;
  std::vector<Node>& nodes_;
  int nesting_ = 0;
};

}  // namespace

Expression::Expression(std::string_view condition) {
  Lexer lexer(condition);
  Parser parser(lexer, false, nodes_);
  const size_t root = parser.binary(0);
  lexer.expect_end();
  parser.require_condition(root, 0);
}

Expression::Expression(Lexer& lexer) { Parser(lexer, true, nodes_).binary(0); }

}  // namespace hvtrace::query
