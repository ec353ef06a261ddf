#include "import/matching.hpp"

#include <cmath>

#include "import/staged_slices.hpp"
#include "query/subject.hpp"

namespace hvtrace::import {
namespace {

constexpr size_t kMaxMentions = 65'536;
// Matches closer together than this say more about their jitter than about drift.
constexpr Nanos kLeastSpanForDrift = 10ms;

double median_of(std::vector<double> values) {
  const auto middle = values.begin() + static_cast<ptrdiff_t>(values.size() / 2);
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

double ticks_between(Stamp from, Stamp to) { return static_cast<double>(raw(to) - raw(from)); }

Nanos rounded(double nanos) { return Nanos{std::llround(std::clamp(nanos, -0x1p60, 0x1p60))}; }

// Where the first mention can lie on the trace's clock, given `x` by a map with this period.
Bracket bracket_of(const Match& match, Nanos x, double period) {
  const Nanos other_end = match.last - rounded(ticks_between(match.own.first, match.own.last) * period);
  return {x, std::min(match.first, other_end), std::max(match.first, other_end)};
}

Nanos middle_of(const Bracket& bracket) { return bracket.before + (bracket.after - bracket.before) / 2; }

// Theil and Sen's estimate, from pairs that lie half the matches apart: a few wild matches do not move it.
std::optional<double> median_period(const std::vector<Match>& matches) {
  std::vector<double> periods;
  for (size_t early = 0, late = (matches.size() + 1) / 2; late < matches.size(); ++early, ++late) {
    const double ticks = ticks_between(matches[early].own.first, matches[late].own.first);
    if (ticks > 0)
      periods.push_back(static_cast<double>((matches[late].first - matches[early].first).count()) / ticks);
  }
  return periods.empty() ? std::nullopt : std::optional(median_of(std::move(periods)));
}

// Leaves the matches near the line that most follow, as brackets against that line.
std::vector<Bracket> keep_agreeing(std::vector<Match>& matches, const TimeMap& rough, double period) {
  std::vector<Bracket> brackets;
  std::vector<double> offsets;
  for (const Match& match : matches) {
    brackets.push_back(bracket_of(match, rough.time_of(match.own.first), period));
    offsets.push_back(static_cast<double>((middle_of(brackets.back()) - brackets.back().x).count()));
  }
  const double usual = median_of(offsets);
  for (double& offset : offsets) offset = std::abs(offset - usual);
  const Nanos tolerance = rounded(10 * median_of(offsets) + 2 * period) + 2us;
  size_t kept = 0;
  for (size_t i = 0; i < matches.size(); ++i) {
    const Nanos guess = brackets[i].x + rounded(usual);
    if (guess < brackets[i].before - tolerance || guess > brackets[i].after + tolerance) continue;
    matches[kept] = matches[i];
    brackets[kept++] = brackets[i];
  }
  matches.resize(kept);
  brackets.resize(kept);
  return brackets;
}

}  // namespace

Mentions find_mentions(Stage& stage, std::string_view field) {
  if (field.starts_with("args.")) field.remove_prefix(5);
  std::vector<std::optional<size_t>> indices;
  for (const Schema& schema : stage.schemas) {
    const auto index =
        field == "flow" && schema.find(FieldType::kFlow) ? schema.find(FieldType::kFlow) : schema.find(field);
    indices.push_back(is_marker(schema) ? std::nullopt : index);
  }
  Mentions mentions;
  const auto note = [&](uint64_t hash, Stamp first, Stamp last) {
    Mention& mention = mentions.try_emplace(hash, Mention{first, last}).first->second;
    mention.last = std::max(mention.last, last);
    if (mentions.size() > kMaxMentions) mentions.erase(std::prev(mentions.end()));
  };
  // An end mentions what its begin did.
  StagedSlices<std::optional<uint64_t>> open(stage);
  const auto take = [&](const Event& record) {
    const Schema& schema = stage.schemas[raw(record.schema)];
    std::optional<uint64_t> hash;
    if (const auto index = indices[raw(record.schema)]) {
      const bool no_flow = schema.fields[*index].type == FieldType::kFlow && record.payload[*index] == 0;
      const std::string value = no_flow ? "" : query::argument_of(record, schema, *index).to_string();
      if (!value.empty()) hash = std::hash<std::string>()(value);
    }
    if (schema.kind == EventKind::kBegin) open.begin(record.lane, record.tid, record.schema) = hash;
    if (schema.kind == EventKind::kEnd) {
      const auto* slice = open.end(record.lane, record.tid, record.schema);
      if (slice != nullptr && !hash) hash = slice->note;
    }
    const Word length =
        schema.kind == EventKind::kSpan ? std::min<Word>(record.payload[0], kNever.count()) : 0;
    if (hash)
      note(*hash, stamp_of(record),
           Stamp{std::min(raw(stamp_of(record)) + static_cast<int64_t>(length), kNever.count())});
  };
  stage.for_each(take);
  return mentions;
}

std::optional<Fit> fit_matches(std::vector<Match> matches, std::optional<Rate> rate, Nanos inherited) {
  std::sort(matches.begin(), matches.end(),
            [](const Match& a, const Match& b) { return a.own.first < b.own.first; });
  const size_t all = matches.size();
  const Stamp start = matches.front().own.first;
  const double ticks = ticks_between(start, matches.back().own.first);
  const double nominal = rate ? TimeMap({}, *rate).period() : 0;
  const bool measures_rate = ticks > 0 && (!rate || rounded(ticks * nominal) >= kLeastSpanForDrift);
  const double period = measures_rate ? median_period(matches).value_or(nominal) : nominal;
  if (period <= 0 || (rate && std::abs(period / nominal - 1) * 1e6 > kMaxDriftPpm)) return std::nullopt;

  const Stamp end = matches.back().own.first;
  std::array<SyncPoint, 2> ends{
      {{start, matches.front().first}, {end, matches.front().first + rounded(ticks * period)}}};
  const TimeMap rough = measures_rate || !rate ? TimeMap(ends) : TimeMap(ends[0], *rate);
  std::vector<Bracket> brackets = keep_agreeing(matches, rough, period);
  if (brackets.size() * 2 <= all) return std::nullopt;

  const Line line = fit_line(brackets, measures_rate ? int64_t{kMaxDriftPpm} * 1000 : 0);
  for (SyncPoint& point : ends) point.time = line.at(rough.time_of(point.stamp));
  if (measures_rate && ends[1].time <= ends[0].time) return std::nullopt;
  TimeMap map = measures_rate || !rate ? TimeMap(ends) : TimeMap(ends[0], *rate);

  // Where jitter leaves no line that passes through all brackets, each is widened by twice the worst miss.
  Nanos miss = rounded(period);
  for (size_t i = 0; i < brackets.size(); ++i) {
    brackets[i].x = map.time_of(matches[i].own.first);
    miss = std::max({miss, brackets[i].before - brackets[i].x, brackets[i].x - brackets[i].after});
  }
  const Nanos slack = std::min(2 * std::min(miss, kNever / 4) + inherited, kNever / 4);
  for (Bracket& bracket : brackets) bracket = {bracket.x, bracket.before - slack, bracket.after + slack};
  map.bound_by(brackets, measures_rate ? kWanderPpm : kDefaultMaxDriftPpm);
  return Fit{std::move(map), brackets.size()};
}

}  // namespace hvtrace::import
