// Turns exchanges with a guest's agent into samples of its clock.
#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "clock/wall_offset.hpp"
#include "engine/engine.hpp"
#include "machines/vcpu_activity.hpp"

namespace hvtrace {

// KVM's rule for a vCPU's time stamp counter: guest = (host * ratio >> fraction_bits) + offset.
struct TscRule {
  uint64_t offset = 0;
  uint64_t ratio = 1;
  uint32_t fraction_bits = 0;

  // The host's reading, counted from `near`. The guest's counter may have wrapped.
  Int128 host_cycles_since(Ticks near, Ticks guest) const;
};

// What the hypervisor can tell of a guest's clock. Any part may be missing.
struct ClockFacts {
  std::function<std::vector<TscRule>()> read_rules;  // Of all vCPUs, now.
  // The last moment that a vCPU ran before a standstill that began after the given time.
  std::function<std::optional<Nanos>(Nanos)> find_standstill;
  // As VcpuActivity::fit.
  std::function<std::optional<Offsets>(std::span<const CpuReading>, Offsets)> fit_to_run_time;
  std::optional<Nanos> process_started;
  bool has_migrated = false;           // Its clock began in another process, on another host.
  std::optional<Nanos> running_since;  // After a migration, while it has not paused again.
};

// Each answer is a sample as wide as its round trip. Under KVM it can also give an exact one, in two ways:
// its cycle counter with the vCPU's TscRule, or its reading of ptp_kvm. An exact sample is used only if it
// lies inside its own round trip, so a stale rule or a wall clock that was set cannot shift the trace.
class GuestClock {
 public:
  GuestClock(MergeEngine& engine, MachineId machine, const ClockFacts& facts, bool may_be_exact);

  ClockId id() const { return id_; }
  // Whether the last round had exact samples.
  bool is_exact() const { return is_exact_; }
  // Whether samples between rounds would make an exact clock's bounds narrower.
  bool needs_more_samples() const { return is_exact_ && !is_steady_; }
  // Whether pings should ask for a reading of ptp_kvm, which costs the guest a hypercall.
  bool wants_clock_pair() const { return may_be_exact_ && !has_rules_ && runs_on_our_kvm(); }
  // The narrowest of the last round.
  const ClockSample& best_sample() const { return best_sample_; }
  // Takes the guest's reports, for the times of its kernel's records.
  void observe(const wire::Report& report);
  void add(const ClockSample& sample) { loose_.push_back(sample); }
  void add(const CycleReading& sent, const wire::Pong& pong, Nanos arrival);
  // Hands the samples so far to the engine, as one round.
  void end_round();

 private:
  struct Trip {
    CycleReading sent;
    wire::Pong pong;
    Nanos arrival;
    CycleReading handled;
  };

  bool runs_on_our_kvm() const;
  static std::optional<ClockSample> paired_sample(const Trip& trip, WallOffset offset);
  static std::optional<ClockSample> exact_sample(const Trip& trip, std::span<const TscRule> rules);
  std::optional<ClockSample> fit_to_run_time(std::span<const ClockSample> measured);
  std::optional<Nanos> find_standstill(std::span<const ClockSample> measured) const;
  void compare(const ClockMap& measured, std::span<const ClockSample> exact);

  MergeEngine& engine_;
  MachineId machine_;
  const ClockFacts& facts_;
  bool may_be_exact_;
  ClockId id_;
  std::vector<ClockSample> loose_;
  std::vector<Trip> trips_;
  std::optional<LocalSourceId> kernel_;
  std::deque<CpuReading> readings_;             // The newest.
  WallOffset wall_offset_ = WallOffset::now();  // As of the last round.
  bool has_rules_ = false;                      // Whether they gave a sample in the last round.
  std::string_view exact_method_;
  bool is_exact_ = false;
  bool is_steady_ = false;
  ClockSample last_sample_;
  ClockSample best_sample_;
  uint64_t rounds_ = 0;
  uint64_t exact_rounds_ = 0;
  ErrorTally measuring_errors_;
};

}  // namespace hvtrace
