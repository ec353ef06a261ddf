// Text as a condition, which is also pushed down, and as the functions of `agg`.
#include <array>

#include "analysis/measure.hpp"
#include "fuzz/target.hpp"
#include "query/lexer.hpp"
#include "sources/kernel/pushdown.hpp"

namespace hvtrace::fuzz {
namespace {

constexpr std::string_view kFormat = R"(name: b
ID: 7
format:
	field:int common_pid;	offset:4;	size:4;	signed:1;

	field:short n;	offset:8;	size:2;	signed:1;
	field:u8 f;	offset:10;	size:1;	signed:0;
	field:bool b;	offset:11;	size:1;	signed:0;
	field:char s[4];	offset:12;	size:4;	signed:0;
	field:u64 u;	offset:16;	size:8;	signed:0;

print fmt: "%s %s", __print_flags(REC->f, "|", { 1, "R" }, { 2, "W" }), __print_symbolic(REC->n, { 7, "X" })
)";

struct Entry {
  uint32_t head;
  Tid tid;
  int16_t n;
  uint8_t f;
  bool b;
  std::array<char, 4> s;
  uint64_t u;
};

struct Records {
  Records() {
    for (const Definition& definition : std::vector<Definition>{MachineInfo{}, SourceInfo{}, LaneInfo{},
                                                                SchemaInfo{{}, tracepoint.schema()}}) {
      catalog.apply(definition);
    }
    for (const Entry& entry : {Entry{}, Entry{0, Tid{1}, 7, 1, true, {'a'}, 1},
                               Entry{0, Tid{2}, -1, 3, false, {'a', 'b', 'c', 'd'}, UINT64_MAX},
                               Entry{0, Tid{9}, INT16_MIN, 255, true, {'X'}, uint64_t{1} << 63}}) {
      const std::string bytes = bytes_of(entry);
      std::vector<Value> values;
      require(tracepoint.decode(bytes, values), "the entries fit their format");
      buffer.push({.tid = entry.tid}, values);
    }
  }

  Tracepoint tracepoint{"a", kFormat};
  Catalog catalog;
  EventBuffer buffer;
};

// The kernel's language is a part of ours, but for the names.
bool passes(std::string filter, const query::Subject& subject) {
  for (size_t at = 0; (at = filter.find("common_pid", at)) != std::string::npos; ++at)
    filter.replace(at, 10, "tid");
  query::Lexer lexer(filter);
  return query::Expression(lexer).matches(subject);
}

void check_condition(std::string_view text, Records& records) {
  const query::Expression condition(text);
  condition.unknown_arguments(records.catalog);
  const std::optional<std::string> filter = push_down(condition, records.tracepoint);
  for (const Event& event : records.buffer.events()) {
    const query::Subject subject{records.catalog, event};
    condition.evaluate(subject).to_string();
    require(!condition.matches(subject) || (filter && (filter->empty() || passes(*filter, subject))),
            "the kernel's filter passes all that the condition does");
  }
}

void check_measures(std::string_view text, Records& records) {
  for (const analysis::Measure& measure : analysis::parse_measures(text)) {
    analysis::Accumulator accumulator;
    SampleBudget budget;
    for (const Event& event : records.buffer.events())
      accumulator.add(measure,
                      measure.value ? measure.value->evaluate({records.catalog, event}) : query::Datum::of(1),
                      budget);
    accumulator.result(measure).to_string();
    uint64_t counted = 0;
    for (const analysis::Bucket& bucket : accumulator.buckets(measure)) counted += bucket.count;
    require(!measure.is_histogram() || counted == accumulator.count(), "each value is in one bucket");
  }
}

void fuzz_expressions(std::string_view bytes) {
  static Records records;
  Input input(bytes);
  const auto check = input.take<uint8_t>() % 2 == 0 ? check_condition : check_measures;
  check(input.bytes(), records);
}

Seeds seeds_for_expressions() {
  return {R"(0!(args.n * 2 > 5ms) && name ~ 'a:*' || dur % 3 != 0x10)",
          R"(0args.n <= -1 && !(tid == 9 || args.f != "R") || 1 < args.u)",
          R"(0args.s != "abcd" && args.n == "X" && category !~ "[b-z]\"?" && args.b == true)",
          R"(0(args.f & 2) / 1.5e3 >= ts - err + cpu || comm == machine || args.f == "R|W" || !args.none)",
          "1count(), p99.9(u), stddev(n * 1.5), sum(u), min(f), avg(dur)",
          "1hist(u), lhist(n, 0, 9, 3), llhist(f - 2)"};
}

}  // namespace

const Target kExpressions{"expressions", fuzz_expressions, seeds_for_expressions};

}  // namespace hvtrace::fuzz
