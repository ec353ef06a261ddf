// How well the demo's guest is synchronized.
#include <benchmark/benchmark.h>

#include "support/programs.hpp"
#include "support/requests.hpp"

namespace hvtrace::test {
namespace {

void demo(benchmark::State& state) {
  const TempFolder folder;
  while (state.KeepRunning()) {
    const Finished finished = run_hvtrace({"demo", "-o", folder / "demo.hvt"});
    if (finished.status != 0) return state.SkipWithError(finished.errors.c_str());
  }
  const RequestOrder order = check_requests(Trace(folder / "demo.hvt"));
  state.counters["in_order_percent"] = 100.0 * static_cast<double>(order.strictly) / 200;
  state.counters["guest_bound_us"] = static_cast<double>(order.median_guest_bound.count()) / 1000;
}
BENCHMARK(demo)->Iterations(1)->Repetitions(5)->UseRealTime()->Unit(benchmark::kSecond);

}  // namespace
}  // namespace hvtrace::test
