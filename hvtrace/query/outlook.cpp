#include "query/outlook.hpp"

#include <fnmatch.h>

#include <algorithm>

namespace hvtrace::query {
namespace {

using Op = Expression::Op;
// Empty where it could come out either way.
using Outcome = std::optional<bool>;

template <class OfTerm>
Outcome decide(const Expression& condition, const Expression::Node& node, const OfTerm& of_term) {
  if (node.op != Op::kNot && node.op != Op::kAnd && node.op != Op::kOr) return of_term(node);
  const Outcome left = decide(condition, condition.nodes()[node.left], of_term);
  if (node.op == Op::kNot) return left ? Outcome(!*left) : left;
  const bool decisive = node.op == Op::kOr;
  if (left == decisive) return left;
  const Outcome right = decide(condition, condition.nodes()[node.right], of_term);
  return right == decisive || left ? right : std::nullopt;
}

template <class Holds>
bool reads(const Expression& condition, const Expression::Node& node, const Holds& holds) {
  if (node.property) return holds(*node.property);
  if (node.op == Op::kLiteral) return false;
  return reads(condition, condition.nodes()[node.left], holds) ||
         (node.op != Op::kNot && reads(condition, condition.nodes()[node.right], holds));
}

// A comparison, turned so that the property is on the left.
struct Term {
  Op op;
  const Expression::Node* other;
};

std::optional<Term> term_on(Property::Key key, const Expression& condition, const Expression::Node& node) {
  if (node.op < Op::kEqual || node.op > Op::kMatchesNot) return std::nullopt;
  const Expression::Node& left = condition.nodes()[node.left];
  const Expression::Node& right = condition.nodes()[node.right];
  if (left.property && left.property->key() == key) return Term{node.op, &right};
  if (!right.property || right.property->key() != key || node.op >= Op::kMatches) return std::nullopt;
  return Term{mirrored(node.op), &left};
}

bool is_text(const Expression::Node& node) {
  return node.op == Op::kLiteral && node.type == Expression::Type::kText;
}

// For a duration of at least `least`, or of exactly that.
Outcome of_duration(Op op, double limit, double least, bool exact) {
  if (op >= Op::kMatches) return std::nullopt;
  const bool turns_at_limit = op == Op::kLess || op == Op::kGreaterOrEqual;
  if (least > limit || (least == limit && turns_at_limit))
    return op == Op::kGreater || op == Op::kGreaterOrEqual || op == Op::kNotEqual;
  if (!exact) return std::nullopt;
  return op == Op::kLess || op == Op::kLessOrEqual || op == (least == limit ? Op::kEqual : Op::kNotEqual);
}

class ProspectJudge {
 public:
  ProspectJudge(const Expression& condition, const Prospect& prospect, const std::vector<std::string>& absent)
      : condition_(condition), prospect_(prospect), absent_(absent) {}

  Outcome of(const Expression::Node& node, std::optional<double> duration) const {
    const auto is_missing = [&](const Property& property) {
      if (property.key() == Property::Key::kDur) return !duration;
      return property.key() == Property::Key::kArgument && prospect_.fields &&
             std::ranges::count(*prospect_.fields, property.argument()) == 0;
    };
    const auto lacks = [&](const Expression::Node& side) {
      return side.property && is_missing(*side.property);
    };
    const bool compares = node.op >= Op::kEqual && node.op <= Op::kMatchesNot;
    if (lacks(node) ||
        (compares && (lacks(condition_.nodes()[node.left]) || lacks(condition_.nodes()[node.right]))))
      return false;
    if (const auto term = term_on(Property::Key::kDur, condition_, node);
        term && duration && term->other->number.is_number()) {
      return of_duration(term->op, term->other->number.number(), *duration, true);
    }
    for (const Property::Key key :
         {Property::Key::kName, Property::Key::kCategory, Property::Key::kMachine}) {
      const std::optional<Term> term = term_on(key, condition_, node);
      if (!term || !is_text(*term->other) || (term->op > Op::kNotEqual && term->op < Op::kMatches)) continue;
      const Outcome alike = is_like(key, term->other->text, term->op >= Op::kMatches);
      return alike ? Outcome(*alike == (term->op == Op::kEqual || term->op == Op::kMatches)) : alike;
    }
    return std::nullopt;
  }

 private:
  Outcome is_like(Property::Key key, const std::string& text, bool glob) const {
    if (key == Property::Key::kMachine) {
      const bool elsewhere =
          std::ranges::count(absent_, text) > 0 ||
          (!prospect_.machine.empty() && ::fnmatch(prospect_.machine.c_str(), text.c_str(), 0) != 0);
      return elsewhere && !glob ? Outcome(false) : std::nullopt;
    }
    const std::string& name = prospect_.name;
    if (name.empty()) {
      const std::string category = text.substr(0, text.find(':'));
      const bool is_ours = category == "slice" || category == "probe";
      return is_ours || (key == Property::Key::kName && !glob) ? Outcome(false) : std::nullopt;
    }
    const std::string own = key == Property::Key::kName ? name : name.substr(0, name.find(':'));
    return glob ? ::fnmatch(text.c_str(), own.c_str(), 0) == 0 : own == text;
  }

  const Expression& condition_;
  const Prospect& prospect_;
  const std::vector<std::string>& absent_;
};

}  // namespace

bool is_sure_to_hold(const Expression& condition, const Subject& begin, Nanos lasted) {
  const Schema& schema = begin.catalog.schema(begin.event.schema);
  const auto needs_end = [&](const Property& property) {
    return property.key() == Property::Key::kDur ||
           ((property.key() == Property::Key::kArgument) && !schema.find(property.argument())) ||
           (property.key() == Property::Key::kFlow && property.read(begin).type == Datum::Type::kMissing);
  };
  const auto of_term = [&](const Expression::Node& node) -> Outcome {
    if (!reads(condition, node, needs_end)) return condition.holds(node, begin);
    const std::optional<Term> term = term_on(Property::Key::kDur, condition, node);
    if (!term || reads(condition, *term->other, needs_end)) return std::nullopt;
    const Datum limit = condition.value(*term->other, begin);
    if (!limit.is_number()) return std::nullopt;
    return of_duration(term->op, limit.number(), static_cast<double>(lasted.count()), false);
  };
  return decide(condition, condition.nodes().back(), of_term).value_or(false);
}

std::vector<std::string> texts_compared_with(const Expression& condition, Property::Key key) {
  std::vector<std::string> texts;
  for (const Expression::Node& node : condition.nodes()) {
    const std::optional<Term> term = term_on(key, condition, node);
    if (term && term->op <= Op::kNotEqual && is_text(*term->other)) texts.push_back(term->other->text);
  }
  return texts;
}

// A term on the duration changes its outcome only at its limit, so the durations around those stand for all.
bool may_hold(const Expression& condition, const Prospect& prospect, const std::vector<std::string>& absent) {
  std::vector<std::optional<double>> durations{std::nullopt};
  if (prospect.lasts) durations.emplace_back(0);
  for (const Expression::Node& node : condition.nodes()) {
    const std::optional<Term> term = term_on(Property::Key::kDur, condition, node);
    if (!prospect.lasts || !term || !term->other->number.is_number()) continue;
    const double limit = term->other->number.number();
    for (const double duration : {limit, limit + std::max(0.5, limit * 0x1p-50)})
      durations.emplace_back(duration);
  }
  const ProspectJudge judge(condition, prospect, absent);
  return std::any_of(durations.begin(), durations.end(), [&](std::optional<double> duration) {
    const auto of_term = [&](const Expression::Node& node) { return judge.of(node, duration); };
    return decide(condition, condition.nodes().back(), of_term).value_or(true);
  });
}

}  // namespace hvtrace::query
