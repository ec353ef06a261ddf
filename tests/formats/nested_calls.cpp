// Calls outer() three times, and it calls inner() twice. Other tracers record this for the tests.
#include <ctime>

extern "C" {

void inner() {
  const clock_t start = clock();
  for (volatile int spins = 0; spins % 100'000 != 0 || clock() - start < CLOCKS_PER_SEC / 50;)
    spins = spins + 1;
}

void outer() {
  inner();
  inner();
}
}

int main() {
  for (int round = 0; round < 3; ++round) outer();
}
