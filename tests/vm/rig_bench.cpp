// Runs inside_rig_bench.cpp, and reports its figures.
#include <benchmark/benchmark.h>

#include "base/text.hpp"
#include "vm/guests.hpp"

namespace hvtrace::test {
namespace {

void nested_kvm(benchmark::State& state) {
  const TempFolder folder;
  test_image(folder,
             {"--module", "vmw_vsock_virtio_transport", "--file", "/usr/bin/trace-cmd=/bin/trace-cmd"});
  Finished inside;
  while (state.KeepRunning())
    inside = Rig().run(built("tests/inside-rig-bench") + " " + folder.path(), 1200s);
  if (inside.status != 0) return state.SkipWithError(inside.output.c_str());
  for (const std::string_view line : split(inside.output, "\n")) {
    const auto words = split(line, " ");
    if (words.size() == 3 && words[0] == "figure")
      state.counters[std::string(words[1])] = std::stod(std::string(words[2]));
  }
}
BENCHMARK(nested_kvm)->Iterations(1)->UseRealTime()->Unit(benchmark::kSecond);

}  // namespace
}  // namespace hvtrace::test
