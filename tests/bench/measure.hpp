// What the benchmarks share: timing programs, and checking that nothing was lost.
#pragma once

#include <benchmark/benchmark.h>

#include <functional>

#include "support/programs.hpp"

namespace hvtrace::test {

double median(std::vector<double> values);
double in_seconds(Nanos time);
double in_microseconds(Nanos time);
double millions_a_second(uint64_t count, Nanos time);

// Throws Error, which fails the benchmark.
void require(bool holds, const std::string& otherwise);

// Runs `work` for each iteration, and makes an exception the benchmark's error.
void measure(benchmark::State& state, const std::function<void()>& work);

// For Apply: this many repetitions, of one iteration each.
template <int Repetitions>
void repeated(benchmark::internal::Benchmark* job) {
  job->Iterations(1)->Repetitions(Repetitions)->UseRealTime()->Unit(benchmark::kSecond);
}

struct Cost {
  Nanos wall{};
  Nanos cpu{};  // User and system, its children's included.
  uint64_t peak_bytes = 0;
};

// Runs a program with its standard output in a file. Throws Error if it fails.
Cost cost_of(const Words& command, const std::string& output = "/dev/null");

// Of a running process, so far. Throws Error if it has ended.
Nanos cpu_time_of(Pid process);

// Millions of events a second of processor time: the median of so many runs, printing to /dev/null.
double rate_of(const Words& command, uint64_t events, size_t runs);

// The program prints nothing, and the shell prints its seconds. That leaves out a recorder's start and end.
Words timed_by_shell(const Words& program);

// Runs of a command that prints its own seconds. Each traced run is compared with the untraced runs on both
// sides of it.
class TracedRuns {
 public:
  // `front` goes before the recorder, if there is one. This makes the first untraced run.
  TracedRuns(Words front, Words command, const Words& environment);

  // Makes a run under `recorder`, and then an untraced one. False if a run has failed.
  bool take_turn(const Words& recorder);

  const std::vector<double>& seconds_alone() const { return alone_; }
  const std::vector<double>& growth_percent() const { return growth_; }

 private:
  // 0 if it failed.
  double seconds_under(const Words& recorder) const;

  Words front_;
  Words command_;
  Words environment_;
  std::vector<double> alone_;
  std::vector<double> growth_;
};

struct Counts {
  uint64_t records = 0;  // Read back from the file. Markers do not count.
  uint64_t missing = 0;  // Produced and not written, by the ledgers.
};
Counts count_records(const std::string& trace);

// The track events and kernel events in a Perfetto trace.
uint64_t count_perfetto_events(const std::string& trace);

}  // namespace hvtrace::test
