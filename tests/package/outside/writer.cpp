#include <hvtrace/trace.hpp>

int main() {
  for (int step = 0; step < 7; ++step) {
    HVT_SCOPE("outside", "step", "number", step);
  }
}
