#include "check/judge.hpp"

#include <algorithm>
#include <hvtrace/reader.hpp>

namespace hvtrace::check {
namespace {

using Time = std::chrono::nanoseconds;

struct Moment {
  Time earliest;
  Time latest;
};
struct Span {
  Moment start;
  Moment end;
};

Moment moment_of(Time time, Time bound) { return {time - bound, time + bound}; }

struct Contents {
  std::map<std::string, int> counts;  // Of spans, and of the notes that stand in for them.
  std::map<uint64_t, Moment> calls;   // By flow.
  std::map<uint64_t, Span> spans;     // Likewise. The flows rise with the calls.
  std::vector<Moment> wait_ends;
  std::vector<Time> bounds;
};

Contents read(const std::string& path, const Api& api) {
  Contents contents;
  const std::string category = api.name + ":";
  for (const Record& record : Reader(path)) {
    if (record.name == "hvtrace:lost" || record.name == "hvtrace:clock_break")
      ++contents.counts[std::string(record.name)];
    if (!record.name.starts_with(category)) continue;
    const std::string name(record.name.substr(category.size()));
    const Moment moment = moment_of(record.ts, record.err);
    if (record.kind == Record::Kind::kBegin && record.flow != 0) contents.calls.emplace(record.flow, moment);
    if (record.kind == Record::Kind::kEnd && name == api.wait) contents.wait_ends.push_back(moment);
    if (record.kind == Record::Kind::kInstant || record.kind == Record::Kind::kSpan) ++contents.counts[name];
    if (record.kind != Record::Kind::kSpan) continue;
    contents.bounds.push_back(record.err);
    if (record.flow != 0)
      contents.spans[record.flow] = {moment, moment_of(record.ts + *record.dur, record.err)};
  }
  return contents;
}

}  // namespace

Verdict judge(const std::string& path, const Api& api, int rounds) {
  Contents contents = read(path, api);
  Verdict verdict{.spans = contents.bounds.size()};
  for (const auto& [name, count] : api.spans_in_round) contents.counts.try_emplace(name);
  for (const auto& [name, count] : contents.counts) {
    const auto known = api.spans_in_round.find(name);
    const int expected = known != api.spans_in_round.end() ? known->second * rounds : 0;
    if (count != expected)
      verdict.faults.push_back(std::to_string(count) + " of " + name + ", and not " +
                               std::to_string(expected));
  }

  std::map<std::string, int> misplaced;
  const Span* previous = nullptr;
  for (const auto& [flow, span] : contents.spans) {
    const auto call = contents.calls.find(flow);
    if (call == contents.calls.end()) {
      ++misplaced["have no call"];
      continue;
    }
    const auto wait = std::ranges::upper_bound(contents.wait_ends, call->second.latest, {}, &Moment::latest);
    if (span.start.latest < call->second.earliest) ++misplaced["start before their calls"];
    if (wait == contents.wait_ends.end() || span.end.earliest > wait->latest)
      ++misplaced["end after their waits"];
    if (previous != nullptr && span.start.latest < previous->end.earliest)
      ++misplaced["start before the one ahead has ended"];
    previous = &span;
  }
  for (const auto& [fault, count] : misplaced)
    verdict.faults.push_back(std::to_string(count) + " spans " + fault);
  std::ranges::sort(contents.bounds);
  if (!contents.bounds.empty()) verdict.median_bound = contents.bounds[contents.bounds.size() / 2];
  return verdict;
}

}  // namespace hvtrace::check
