// Turns exchanges with a guest's agent into samples of its clock.
#pragma once

#include <deque>
#include <functional>
#include <optional>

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
};

// With KVM's rule, the counter in an answer says when it was made, to a few cycles. Such a sample is used
// only if it lies inside its own round trip, so a stale or wrong rule cannot shift the trace.
class GuestClock {
 public:
  GuestClock(MergeEngine& engine, const ClockFacts& facts, bool may_be_exact);

  ClockId id() const { return id_; }
  // Whether the last round had exact samples.
  bool is_exact() const { return is_exact_; }
  // Whether samples between rounds would make an exact clock's bounds narrower.
  bool needs_more_samples() const { return is_exact_ && !is_steady_; }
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

  static std::optional<ClockSample> exact_sample(const Trip& trip, std::span<const TscRule> rules);
  std::optional<ClockSample> fit_to_run_time(std::span<const ClockSample> measured);
  std::optional<Nanos> find_standstill(std::span<const ClockSample> measured) const;
  void compare(const ClockMap& measured, std::span<const ClockSample> exact);

  MergeEngine& engine_;
  const ClockFacts& facts_;
  bool may_be_exact_;
  ClockId id_;
  std::vector<ClockSample> loose_;
  std::vector<Trip> trips_;
  std::optional<LocalSourceId> kernel_;
  std::deque<CpuReading> readings_;  // The newest.
  bool is_exact_ = false;
  bool is_steady_ = false;
  ClockSample last_sample_;
  uint64_t rounds_ = 0;
  uint64_t exact_rounds_ = 0;
  ErrorTally measuring_errors_;
};

}  // namespace hvtrace
