// A host, guests and devices whose true times are known, driving the real clock maps and merge engine.
#pragma once

#include <deque>
#include <optional>
#include <random>

#include "clock/tick_extender.hpp"
#include "engine/engine.hpp"

namespace hvtrace::test {

struct Interval {
  Nanos start;
  Nanos length;

  bool holds(Nanos time) const { return time >= start && time < start + length; }
  Nanos passed_by(Nanos time) const { return std::clamp(time - start, 0ns, length); }
};

// True time is the host's continuous clock.
struct TrueClock {
  Ticks read(Nanos time) const;

  ClockSpec spec{};
  uint64_t offset = 0;
  int64_t drift_ppb = 0;
  std::vector<Interval> stops{};
  std::vector<Interval> jumps{};  // At `start` it gains `length`.
  Nanos restart = kNever;         // From then on it counts from 0.
};

struct WorldOptions {
  uint64_t seed = 0;
  MergeOptions merge{};
  bool troubles = true;  // Pauses, sleeps, jumps, restarts, stalls, deaths and full buffers.
  Nanos length = 12s;
};

struct Truth {
  Nanos start;  // On the trace's clock.
  Nanos end;
};

class World {
 public:
  World(const WorldOptions& options, Sink& sink);
  void run();

  // By the field "serial" of each record that was delivered.
  const std::vector<Truth>& truths() const { return truths_; }
  // By source, as its writer counted them.
  uint64_t produced(SourceId source) const;

 private:
  struct Lane {
    LaneId id{};
    Nanos next{};  // When it makes its next record.
    Chunk chunk{};
  };
  struct Actor {
    std::string name;
    TrueClock clock{};
    Actor* guest = nullptr;  // The machine that it is on, if not the host.
    bool owns_clock = false;
    Nanos period = 5ms;  // Between records, on average; kNever if idle.
    Nanos round_trip = 2us;
    Nanos joins{};
    Nanos dies = kNever;
    std::vector<Interval> frozen{};  // It makes no records and gives no answers.
    std::vector<Interval> deaf{};    // It gives no answers.

    std::optional<SourceId> id{};
    MachineId machine{};
    ClockId clock_id{};
    std::optional<TickExtender> extender{};
    std::vector<Lane> lanes{};
    std::optional<Nanos> asked{};
    bool restarted = false;
    bool ended = false;
    uint64_t produced = 0;
  };

  Nanos random_time(Nanos least, Nanos most);
  bool chance(double probability) { return std::bernoulli_distribution(probability)(random_); }
  std::vector<Interval> random_intervals(int count, Nanos shortest, Nanos longest);
  TrueClock random_device_clock();
  void cast();

  HostTime host_time() const;
  Nanos on_trace_clock(Nanos time) const;
  Nanos parent_time(const Actor& actor, Nanos time) const;
  void join(Actor& actor);
  void produce(Actor& actor);
  void drain(Actor& actor);
  void sample(Actor& actor);
  void serve(Actor& actor);
  void pass(Nanos time);

  WorldOptions options_;
  std::mt19937_64 random_;
  Nanos begin_ = 1000s;
  Nanos now_ = begin_;
  std::vector<Interval> sleeps_;
  std::deque<Actor> actors_;
  std::vector<Truth> truths_;
  MergeEngine engine_;
};

}  // namespace hvtrace::test
