// How well the demo's guest is synchronized, beside release 1.0.
#include "bench/measure.hpp"
#include "support/programs.hpp"
#include "support/requests.hpp"

namespace hvtrace::test {
namespace {

double guest_bound_us(const RequestOrder& order) {
  return static_cast<double>(order.median_guest_bound.count()) / 1000;
}

void demo(benchmark::State& state) {
  const TempFolder folder;
  while (state.KeepRunning()) {
    const Finished finished = run_hvtrace({"demo", "-o", folder / "demo.hvt"});
    if (finished.status != 0) return state.SkipWithError(finished.errors.c_str());
  }
  const RequestOrder order = check_requests(Trace(folder / "demo.hvt"));
  state.counters["in_order_percent"] = 100.0 * static_cast<double>(order.strictly) / 200;
  state.counters["guest_bound_us"] = guest_bound_us(order);
  if (released("bin/hvtrace").empty()) return;
  const Finished old = run({released("bin/hvtrace"), "demo", "-o", folder / "old.hvt"});
  if (old.status != 0) return state.SkipWithError(old.errors.c_str());
  state.counters["release_1.0_bound_us"] = guest_bound_us(check_requests(Trace(folder / "old.hvt")));
}
BENCHMARK(demo)->Iterations(1)->Repetitions(5)->UseRealTime()->Unit(benchmark::kSecond);

}  // namespace
}  // namespace hvtrace::test
