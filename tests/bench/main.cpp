// hvtrace-bench [--json] [REGEX]
#include <cstdio>
#include <string_view>

#include "bench/report.hpp"
#include "bench/targets.hpp"

namespace {

void print_usage() {
  std::puts(
      "usage: ./run bench [--json] [REGEX]\n"
      "Runs the benchmarks whose names match, each beside its peer, and prints a table of medians.\n"
      "Without REGEX it runs those with a target for speed; with `all`, every one.\n"
      "--benchmark_list_tests lists the names.\n"
      "Example: ./run bench 'merge|dump'");
}

std::string quick_with_targets() {
  std::string filter;
  for (const hvtrace::test::Target& target : hvtrace::test::kTargets) {
    if ((target.times || target.figure) && !target.slow)
      filter.append(filter.empty() ? "^" : "|^").append(target.prefix);
  }
  return filter;
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv, print_usage);
  bool json = false;
  std::string filter = benchmark::GetBenchmarkFilter();
  for (const std::string_view argument : std::vector<std::string_view>(argv + 1, argv + argc)) {
    if (argument == "--json") {
      json = true;
    } else if (argument.starts_with('-')) {
      std::fprintf(stderr, "hvtrace-bench: there is no option %s; see --help\n", argument.data());
      return 2;
    } else {
      filter.append(filter.empty() ? "" : "|").append(argument);
    }
  }
  hvtrace::test::Report report;
  if (benchmark::RunSpecifiedBenchmarks(&report, filter.empty() ? quick_with_targets() : filter) == 0)
    return 2;
  if (!report.empty()) std::fputs((json ? report.json() : report.text()).c_str(), stdout);
  return report.failed() ? 1 : 0;
}
