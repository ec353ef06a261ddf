// count FILE NAME: how many slices of that name a trace has.
#include <cstdio>
#include <hvtrace/reader.hpp>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  int slices = 0;
  for (const hvtrace::Record& record : hvtrace::Reader(argv[1])) {
    if (record.name == argv[2] && record.dur) ++slices;
  }
  std::printf("%d\n", slices);
}
