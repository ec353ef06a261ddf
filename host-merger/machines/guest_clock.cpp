#include "machines/guest_clock.hpp"

namespace hvtrace {
namespace {

// A longer round trip may hold a sleep of the host, across which its counter is no ruler.
constexpr Nanos kLongestRuler = 1s;
// Covers the rounding in the two kernels' conversions from cycles.
constexpr Nanos kPairingSlack = 50ns;
// Records this near to a round's samples are taken to share their offset, give or take kFitSlack.
constexpr Nanos kFitWindow = 250ms;
constexpr Nanos kFitSlack = 10us;
constexpr size_t kMaxReadings = 512;
// What the allowance for drift alone gives a reading that is 40 ms from a sample.
constexpr Nanos kSteadyError = 30us;
// A guest that stood still has kept an answer waiting for this long, or its clock has moved by this much.
constexpr Nanos kDisturbance = 80ms;

// Whether the clock is where the map so far expects it. Starved vCPUs rest too, while their clock runs on.
bool kept_time(const ClockMap& map, const ClockSample& exact) {
  if (!map.calibrated()) return false;
  const Nanos expected = map.convert(exact.reading).time;
  return exact.before - kSteadyError <= expected && expected <= exact.after + kSteadyError;
}

bool is_tighter(const ClockSample& a, const ClockSample& b) {
  return a.after - a.before < b.after - b.before;
}

// What the clock read at an earlier time, from which on it has run without a stop. Without this, nothing
// would say how early the records from before the first sample can be.
std::optional<ClockSample> run_back(const ClockSample& sample, Nanos time) {
  const Nanos distance = sample.before - time;
  if (distance <= 0ns || as_ticks(distance) >= sample.reading) return std::nullopt;
  const Nanos drift = distance / 1'000'000 * kDefaultMaxDriftPpm + 1us;
  return ClockSample{time - drift, Ticks{raw(sample.reading) - raw(as_ticks(distance))},
                     sample.after - distance + drift};
}

}  // namespace

Int128 TscRule::host_cycles_since(Ticks near, Ticks guest) const {
  __extension__ using Uint128 = unsigned __int128;
  const uint64_t guest_at_near = static_cast<uint64_t>(Uint128{raw(near)} * ratio >> fraction_bits) + offset;
  return Int128{static_cast<int64_t>(raw(guest) - guest_at_near)} * (Int128{1} << fraction_bits) / ratio;
}

GuestClock::GuestClock(MergeEngine& engine, MachineId machine, const ClockFacts& facts, bool may_be_exact)
    : engine_(engine),
      machine_(machine),
      facts_(facts),
      may_be_exact_(may_be_exact),
      id_(engine.add_clock({}, kHostClock)) {
  if (facts.process_started && !facts.has_migrated) engine.clock_map(id_)->set_birth(*facts.process_started);
}

void GuestClock::add(const CycleReading& sent, const wire::Pong& pong, Nanos arrival) {
  trips_.push_back({sent, pong, arrival, read_clock_with_cycles()});
}

// Another host's wall clock could be close enough to ours to pass for it.
bool GuestClock::runs_on_our_kvm() const {
  return std::ranges::any_of(engine_.catalog().vcpus(), [&](const VcpuInfo& vcpu) {
    return vcpu.machine == machine_ && !vcpu.emulated;
  });
}

std::optional<ClockSample> GuestClock::paired_sample(const Trip& trip, WallOffset offset) {
  const wire::ClockPair& pair = trip.pong.pair;
  if (pair.earliest <= 0ns || pair.latest < pair.earliest || pair.latest - pair.earliest > kLongestRuler ||
      pair.host_wall <= 0ns || pair.host_wall > kNever) {
    return std::nullopt;
  }
  const Nanos width = pair.latest - pair.earliest;
  const Nanos slack = width / 2 + kPairingSlack;
  const ClockSample sample{pair.host_wall - offset.most - slack, as_ticks(pair.earliest + width / 2),
                           pair.host_wall - offset.least + slack};
  return sample.before >= trip.sent.time && sample.after <= trip.arrival ? std::optional(sample)
                                                                         : std::nullopt;
}

// The host's own readings at both ends of the trip turn its cycles into time.
std::optional<ClockSample> GuestClock::exact_sample(const Trip& trip, std::span<const TscRule> rules) {
  const Nanos length = trip.handled.time - trip.sent.time;
  const auto cycles = [](Ticks from, Ticks to) { return Int128{static_cast<int64_t>(raw(to) - raw(from))}; };
  const Int128 longest = cycles(trip.sent.before, trip.handled.after);
  const Int128 shortest = cycles(trip.sent.after, trip.handled.before);
  if (shortest <= 0 || length > kLongestRuler) return std::nullopt;
  const auto time_at = [&](Int128 since, Int128 whole) {
    return trip.sent.time + Nanos{static_cast<int64_t>(since * length.count() / whole)};
  };
  // The host's clock may have changed its rate during the trip.
  const Nanos bend = length * kDefaultMaxDriftPpm / 2'000'000 + 1ns;

  std::optional<ClockSample> sample;
  for (const TscRule& rule : rules) {
    const Int128 first = rule.host_cycles_since(trip.sent.after, trip.pong.answered.before);
    const Int128 last = rule.host_cycles_since(trip.sent.before, trip.pong.answered.after);
    if (first < 0 || last < first || last > longest) continue;
    // Where vCPUs differ and several rules fit, the sample covers them all.
    if (!sample) sample = {kNever, as_ticks(trip.pong.answered.time), -kNever};
    sample->before = std::min(sample->before, time_at(first, longest) - bend);
    sample->after = std::max(sample->after, time_at(last, shortest) + bend);
  }
  return sample;
}

void GuestClock::observe(const wire::Report& report) {
  const auto* added = std::get_if<wire::SourceAdded>(&report);
  if (added != nullptr && added->role == SourceRole::kKernel && added->clock.is_machine_time())
    kernel_ = added->source;
  const auto* records = std::get_if<wire::Records>(&report);
  if (records == nullptr || records->source != kernel_ || is_exact_) return;
  // Unchecked as yet. A kernel's lanes are numbered by CPU.
  const ChunkWords& words = records->chunk.words;
  for (size_t at = 0; at + kHeaderWords <= words.size();
       at += std::max(kHeaderWords, RecordHeader::unpack(words[at + 1]).words)) {
    if (readings_.size() == kMaxReadings) readings_.pop_front();
    readings_.push_back({raw(records->lane), as_nanos(std::min(Ticks{words[at]}, as_ticks(kNever)))});
  }
}

// The two ways of a round trip differ, and no number of trips shows by how much. But a guest makes its
// records only while its vCPUs run, and few of the offsets that the trips allow put them all there.
std::optional<ClockSample> GuestClock::fit_to_run_time(std::span<const ClockSample> measured) {
  const Nanos now = as_nanos(measured.back().reading);
  if (!facts_.fit_to_run_time || now < 0ns || now > kNever / 2) return std::nullopt;
  Offsets allowed{-kNever, kNever};
  for (const ClockSample& sample : measured) {
    const Nanos reading = as_nanos(std::min(sample.reading, as_ticks(kNever)));
    allowed = {std::max(allowed.least, sample.before - reading),
               std::min(allowed.most, sample.after - reading)};
  }
  std::vector<CpuReading> recent;
  std::copy_if(
      readings_.begin(), readings_.end(), std::back_inserter(recent),
      [&](const CpuReading& reading) { return reading.time <= now && now - reading.time < kFitWindow; });
  if (recent.empty() || allowed.least > allowed.most) return std::nullopt;
  const auto fitted = facts_.fit_to_run_time(recent, {allowed.least - kFitSlack, allowed.most + kFitSlack});
  const Nanos middle = recent[recent.size() / 2].time;
  return fitted ? std::optional(ClockSample{middle + fitted->least, as_ticks(middle), middle + fitted->most})
                : std::nullopt;
}

void GuestClock::compare(const ClockMap& measured, std::span<const ClockSample> exact) {
  const ClockSample& best = *std::ranges::min_element(exact, is_tighter);
  const Nanos truth = best.before + (best.after - best.before) / 2;
  measuring_errors_.add(std::max(1ns, std::chrono::abs(measured.convert(best.reading).time - truth)));
}

// An idle guest's vCPUs rest too, so a rest counts only if the samples show that something happened.
std::optional<Nanos> GuestClock::find_standstill(std::span<const ClockSample> measured) const {
  if (!facts_.find_standstill || rounds_ == 0) return std::nullopt;
  const std::optional<Nanos> rest = facts_.find_standstill(last_sample_.before);
  const auto offset = [](const ClockSample& sample) {
    return sample.before - as_nanos(std::min(sample.reading, as_ticks(kNever)));
  };
  const auto disturbed = [&](const ClockSample& sample) {
    return sample.after - sample.before > kDisturbance ||
           std::chrono::abs(offset(sample) - offset(last_sample_)) > kDisturbance;
  };
  return std::ranges::any_of(measured, disturbed) ? rest : std::nullopt;
}

void GuestClock::end_round() {
  const std::vector<TscRule> rules = facts_.read_rules ? facts_.read_rules() : std::vector<TscRule>{};
  std::vector<ClockSample> measured = loose_;
  std::vector<ClockSample> exact;
  for (const Trip& trip : trips_) {
    // Two readings, so that the agent's own work between them is no part of either bound.
    measured.push_back({trip.sent.time, as_ticks(trip.pong.received), trip.arrival});
    measured.push_back({trip.sent.time, as_ticks(trip.pong.answered.time), trip.arrival});
    if (const auto sample = exact_sample(trip, rules)) exact.push_back(*sample);
  }
  if (measured.empty()) return;
  has_rules_ = !exact.empty();
  const WallOffset earlier_offset = std::exchange(wall_offset_, WallOffset::now());
  if (wants_clock_pair()) {
    for (const Trip& trip : trips_) {
      if (const auto sample = paired_sample(trip, earlier_offset.or_else(wall_offset_)))
        exact.push_back(*sample);
    }
  }
  const bool use_exact = is_exact_ = may_be_exact_ && !exact.empty();
  ClockMap* map = engine_.clock_map(id_);
  const bool ran_on = use_exact && map != nullptr && kept_time(*map, exact.back());
  if (use_exact) exact.insert(exact.end(), loose_.begin(), loose_.end());

  const std::optional<Nanos> standstill = find_standstill(measured);
  if (map != nullptr && standstill && !ran_on) map->hint_stop(*standstill, true);
  if (const auto fitted = use_exact || standstill ? std::nullopt : fit_to_run_time(measured);
      fitted && map != nullptr) {
    map->hint_sample(*fitted);
  }
  if (use_exact && map != nullptr) map->expect_steady();
  std::vector<ClockSample> used = use_exact ? exact : measured;
  best_sample_ = *std::ranges::min_element(used, is_tighter);
  if (rounds_ == 0 && facts_.running_since) {
    if (const auto earlier = run_back(best_sample_, *facts_.running_since)) used.push_back(*earlier);
  }
  engine_.add_samples(id_, used);
  is_steady_ = map != nullptr && map->steady_error() < kSteadyError;
  if (!use_exact && !exact.empty() && map != nullptr) compare(*map, exact);

  ++rounds_;
  exact_rounds_ += use_exact ? 1 : 0;
  if (use_exact) exact_method_ = has_rules_ ? "TSC offset" : "ptp_kvm";
  const std::string method = exact_rounds_ == 0 ? "measured"
                                                : std::string(exact_method_) +
                                                      (exact_rounds_ == rounds_ ? "" : ", at times measured");
  engine_.describe_clock(id_, method, measuring_errors_.median());
  last_sample_ = measured.back();
  loose_.clear();
  trips_.clear();
}

}  // namespace hvtrace
