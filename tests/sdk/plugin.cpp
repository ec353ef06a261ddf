// A library that sdk-app loads and unloads.
#include <hvtrace/trace.hpp>

namespace {

const struct Goodbye {
  ~Goodbye() { HVT_INSTANT("plugin", "unloaded"); }
} goodbye;

}  // namespace

extern "C" __attribute__((visibility("default"))) void work() {
  HVT_INSTANT("plugin", "work");
  HVT_INSTANT_NAMED("plugin", "named");
}
