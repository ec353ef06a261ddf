// Each command that reads files, on each awkward shape, at N and at 10 N.
#include <fmt/core.h>

#include <filesystem>
#include <fstream>

#include "bench/awkward_traces.hpp"
#include "bench/growth.hpp"
#include "file/trace_file.hpp"

namespace hvtrace::test {
namespace {

Cost cost_of_hvtrace(const Words& arguments, const std::string& output = "/dev/null") {
  return cost_of(Words{built("bin/hvtrace")} + arguments, output);
}

// Makes each size's input once.
class SizedInputs {
 public:
  using Write = std::function<void(const std::string& path, uint64_t size)>;

  SizedInputs(std::string ending, Write write) : ending_(std::move(ending)), write_(std::move(write)) {}

  std::string operator()(uint64_t size) const {
    std::string path = folder_ / (std::to_string(size) + ending_);
    if (!std::filesystem::exists(path)) write_(path, size);
    return path;
  }

 private:
  TempFolder folder_;
  std::string ending_;
  Write write_;
};

uint64_t in_hundreds(uint64_t size) { return (size + 99) / 100 * 100; }

Cost cost_of_export(const std::string& trace, const std::string& ending) {
  const TempFolder folder;
  const std::string output = folder / ("out" + ending);
  // Gigabytes of text would measure the disk.
  if (ending != ".ctf" && ending != ".hvt") std::filesystem::create_symlink("/dev/null", output);
  return cost_of_hvtrace({"export", trace, "-o", output});
}

Cost cost_of_merge(const std::string& input, uint64_t records) {
  const TempFolder folder;
  const Cost cost = cost_of_hvtrace({"merge", "-o", folder / "out.hvt", "-i", input});
  require(count_records(folder / "out.hvt").records == records,
          "the merge of " + input + " has the wrong records");
  return cost;
}

void commands_on(benchmark::State& state, Awkward shape, uint64_t size) {
  const SizedInputs trace(
      ".hvt", [&](const std::string& path, uint64_t n) { write_awkward(path, shape, in_hundreds(n)); });
  const auto command = [&](const std::string& name, const Words& before, const Words& after) {
    return GrowingJob{name, [&trace, before, after](uint64_t n) {
                        return cost_of_hvtrace(before + Words{trace(n)} + after);
                      }};
  };
  const auto agg = [&](uint64_t n) {
    const TempFolder folder;
    const Cost cost =
        cost_of_hvtrace({"agg", trace(n), "count(), max(dur)", "-e", "app:*", "--json"}, folder / "out");
    const std::string answer = read_file(folder / "out").value_or("");
    require(answer.find(fmt::format("\"count()\":{},", in_hundreds(n))) != std::string::npos,
            "agg says " + answer);
    return cost;
  };
  const auto cut = [&](uint64_t n) {
    const TempFolder folder;
    const std::string middle = fmt::format("{}ns", TraceFile(trace(n)).last_time().count() / 2);
    return cost_of_hvtrace({"export", trace(n), "-o", folder / "cut.hvt", "--from", middle});
  };
  std::vector<GrowingJob> jobs{
      command("info", {"info"}, {}),
      command("dump", {"dump"}, {}),
      command("dump --where", {"dump"}, {"--where", "dur > 1us"}),
      {"agg", agg},
      command("report", {"report"}, {}),
      command("why", {"why"}, {}),
      {"cut", cut},
      {"merge", [&](uint64_t n) { return cost_of_merge(trace(n), count_records(trace(n)).records); }}};
  for (const std::string ending : {".pftrace", ".json", ".fxt", ".ctf", ".hvt", ".jsonl", ".csv", ".folded"})
    jobs.push_back(
        {"export " + ending, [&trace, ending](uint64_t n) { return cost_of_export(trace(n), ending); }});

  // The text of the largest traces would take a gigabyte, so those are read back at a tenth of their size.
  const uint64_t part = size > 200'000 ? 10 : 1;
  const SizedInputs lines(".jsonl", [&](const std::string& path, uint64_t n) {
    cost_of_hvtrace({"export", trace(n), "-o", path});
  });
  jobs.push_back({"import", [&](uint64_t n) {
                    return cost_of_merge(lines(n / part), count_records(trace(n / part)).records);
                  }});
  measure_growth(state, size, jobs);
}

// `event` gives the text of each of the array's elements, which make `records` records.
void chrome_input(benchmark::State& state, uint64_t size,
                  const std::function<std::string(uint64_t, uint64_t)>& event,
                  const std::function<uint64_t(uint64_t)>& records) {
  const SizedInputs input(".json.gz", [&](const std::string& path, uint64_t n) {
    const std::string plain = path.substr(0, path.rfind('.'));
    std::ofstream text(plain);
    text << '[';
    for (uint64_t i = 0; i < n; ++i) text << event(i, n);
    text.close();
    cost_of({"gzip", "-1", plain});
  });
  measure_growth(state, size, {{"import", [&](uint64_t n) { return cost_of_merge(input(n), records(n)); }}});
}

// N is in kilobytes.
void huge_string(benchmark::State& state) {
  const auto piece = [](uint64_t i, uint64_t n) {
    return (i == 0 ? R"({"ph":"i","ts":1,"name":"a","args":{"s":")" : "") + std::string(1000, 'x') +
           (i + 1 == n ? "\"}}]" : "");
  };
  chrome_input(state, 30'000, piece, [](uint64_t) { return uint64_t{1}; });
}

void backwards(benchmark::State& state) {
  const auto event = [](uint64_t i, uint64_t n) {
    return fmt::format(R"({{"ph":"X","ts":{},"dur":1,"name":"a","pid":1,"tid":1}},)", 2 * (n - i));
  };
  chrome_input(state, 200'000, event, [](uint64_t n) { return n; });
}

void open_async(benchmark::State& state) {
  const auto event = [](uint64_t i, uint64_t) {
    return fmt::format(R"({{"ph":"b","ts":{0},"id":{0},"name":"a","pid":1}},)", i);
  };
  chrome_input(state, 100'000, event, [](uint64_t n) { return n; });
}

// The library's child counts in both figures.
void ctf_input(benchmark::State& state) {
  const SizedInputs input(".ctf", [](const std::string& path, uint64_t n) {
    write_awkward(path + ".hvt", Awkward::kOverlapping, in_hundreds(n));
    cost_of_hvtrace({"export", path + ".hvt", "-o", path});
  });
  measure_growth(state, 100'000,
                 {{"import", [&](uint64_t n) { return cost_of_merge(input(n), in_hundreds(n)); }}});
}

#define HVTRACE_GROWTH(name, shape, size) \
  BENCHMARK_CAPTURE(commands_on, name, Awkward::shape, size)->Name("growth/" #name)->Apply(repeated<1>)

HVTRACE_GROWTH(long_spans, kLongSpans, 800'000);
HVTRACE_GROWTH(scattered, kScattered, 200'000);
HVTRACE_GROWTH(overlapping, kOverlapping, 100'000);
HVTRACE_GROWTH(nested_spans, kNestedSpans, 100'000);
HVTRACE_GROWTH(deep, kDeep, 50'000);
HVTRACE_GROWTH(unmatched, kUnmatched, 100'000);
HVTRACE_GROWTH(crossed, kCrossed, 50'000);
HVTRACE_GROWTH(sources, kSources, 4000);
HVTRACE_GROWTH(threads, kThreads, 20'000);
HVTRACE_GROWTH(names, kNames, 6000);
BENCHMARK(huge_string)->Name("growth/huge_string")->Apply(repeated<1>);
BENCHMARK(backwards)->Name("growth/backwards")->Apply(repeated<1>);
BENCHMARK(open_async)->Name("growth/open_async")->Apply(repeated<1>);
BENCHMARK(ctf_input)->Name("growth/ctf")->Apply(repeated<1>);

}  // namespace
}  // namespace hvtrace::test
