#include "analysis/aggregator.hpp"

#include <cmath>

#include "base/error.hpp"
#include "base/text.hpp"
#include "query/lexer.hpp"

namespace hvtrace::analysis {

using query::Datum;

std::vector<Grouping> parse_groupings(std::string_view text) {
  query::Lexer lexer(text);
  std::vector<Grouping> groupings;
  do {
    const size_t start = lexer.peek().start;
    query::Expression value(lexer);
    groupings.push_back({std::string(lexer.since(start)), std::move(value)});
  } while (lexer.accept(","));
  if (lexer.peek().type != query::Token::Type::kEnd)
    lexer.fail(lexer.peek().start, "put a comma between fields");
  return groupings;
}

Aggregator::Group& Aggregator::group_of(const query::Subject& subject) {
  key_.clear();
  for (const Grouping& grouping : aggregation_.by) {
    const Datum value = grouping.value.evaluate(subject);
    const size_t start = key_.size();
    key_ += value.to_string();
    // Each part ends with its length, so that no two keys read alike.
    const size_t length = value.type == Datum::Type::kMissing ? SIZE_MAX : key_.size() - start;
    key_.append(reinterpret_cast<const char*>(&length), sizeof length);
  }
  if (const auto found = groups_.find(key_); found != groups_.end()) return found->second;
  if (groups_.size() == kMaxGroups) {
    throw Error("there are more than " + format_count(kMaxGroups) +
                " groups; give --by fewer fields, or filter");
  }
  Group& group = groups_[key_];
  for (const Grouping& grouping : aggregation_.by) {
    const Datum value = grouping.value.evaluate(subject);
    group.keys.push_back({value.name() ? Datum::Type::kText : value.type, value.to_string()});
  }
  group.accumulators.resize(aggregation_.measures.size());
  return group;
}

void Aggregator::add(const Event& event, const Event* end) {
  const query::Subject subject{catalog(), event, end};
  if (const auto& where = aggregation_.where; where && !where->matches(subject)) {
    const bool as_end = end != nullptr && where->uses(query::Property::Key::kKind);
    if (!as_end || !where->matches({catalog(), *end, &event})) return;
  }
  Group* group = nullptr;
  for (size_t i = 0; i < aggregation_.measures.size(); ++i) {
    const Measure& measure = aggregation_.measures[i];
    const Datum value = measure.value ? measure.value->evaluate(subject) : Datum::of(1);
    if (value.type == Datum::Type::kMissing) continue;
    if (group == nullptr) group = &group_of(subject);
    group->accumulators[i].add(measure, value, budget_);
  }
}

void Aggregator::consume(std::span<const Event> events) {
  for (const Event& event : events) {
    const EventKind kind = catalog().schema(event.schema).kind;
    if (kind == EventKind::kBegin) {
      open_.begin(stack_of(catalog(), event), event.schema).assign(event);
      continue;
    }
    if (kind != EventKind::kEnd) {
      add(event);
      continue;
    }
    const auto ended = open_.end(stack_of(catalog(), event), event.schema);
    if (ended.slice != nullptr) {
      add(ended.slice->note.get(), &event);
    } else if (!ended.was_dropped) {
      add(event);
    }
  }
}

void Aggregator::finish() {
  open_.finish();
  end_period();
}

void Aggregator::begin_period() {
  groups_.clear();
  budget_ = {};
}

void Aggregator::end_period() {
  if (aggregation_.by.empty()) groups_[""].accumulators.resize(aggregation_.measures.size());
}

std::vector<const Aggregator::Group*> Aggregator::groups() const {
  const Measure& first = aggregation_.measures.front();
  std::vector<std::tuple<double, std::string_view, const Group*>> ranked;
  for (const auto& [key, group] : groups_) {
    const Accumulator& gathered = group.accumulators.front();
    const double size =
        first.is_histogram() ? static_cast<double>(gathered.count()) : gathered.result(first).number();
    ranked.emplace_back(std::isnan(size) ? 0 : -size, key, &group);
  }
  std::sort(ranked.begin(), ranked.end());
  std::vector<const Group*> sorted;
  sorted.reserve(ranked.size());
  for (const auto& entry : ranked) sorted.push_back(std::get<const Group*>(entry));
  return sorted;
}

}  // namespace hvtrace::analysis
