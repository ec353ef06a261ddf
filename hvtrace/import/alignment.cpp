#include "import/alignment.hpp"

#include <cmath>

#include "base/error.hpp"
#include "base/text.hpp"
#include "import/matching.hpp"

namespace hvtrace::import {
namespace {

// No machine has been up for 31 years, so such a time counts from 1970.
constexpr Nanos kEarliestWallClock{1'000'000'000'000'000'000};

std::string name_of(const Stage& stage) { return "'" + stage.options().path + "'"; }

class Aligner {
 public:
  Aligner(std::list<Stage>& stages, const std::string& match) : match_(match) {
    for (Stage& stage : stages) inputs_.push_back({&stage});
    for (Input& input : inputs_) input.guests = guests_of(input);
    for (Input& input : inputs_) find_host(input);
  }

  Alignment run() {
    const auto is_free = [](const Input& input) {
      return !input.stage->options().placed() && input.host == nullptr && !input.stage->empty();
    };
    const auto first = std::find_if(inputs_.begin(), inputs_.end(), is_free);
    if (first != inputs_.end()) {
      reference_ = &*first;
      first->aligned = Aligned{first->stage, own_map(*first), "own clock", 0, true};
      result_.wall_clock = wall_clock_of(*first);
    }
    for (Input& input : inputs_) {
      if (input.stage->options().placed() && !follows_host(input)) input.aligned = place_as_told(input);
    }
    for (const bool guests : {false, true}) {
      for (Input& input : inputs_) {
        if (!input.aligned && (input.host != nullptr) == guests) input.aligned = place(input);
      }
    }
    if (!match_.empty() && !matched_) {
      throw UsageError(
          "--match has nothing to place; it needs two inputs, one of them with no --offset and no --sync");
    }
    for (Input& input : inputs_) {
      if (input.aligned) result_.inputs.push_back(std::move(*input.aligned));
    }
    return std::move(result_);
  }

 private:
  struct Input {
    Stage* stage;
    Input* host = nullptr;  // If trace-cmd recorded it as the guest of that one.
    std::optional<Aligned> aligned{};
    std::optional<Mentions> mentions{};
    std::vector<FileClock::Guest> guests{};
  };

  std::vector<FileClock::Guest> guests_of(const Input& host) const {
    std::vector<uint64_t> others;
    for (const Input& input : inputs_) {
      if (&input != &host && input.stage->clock.trace_id != 0) others.push_back(input.stage->clock.trace_id);
    }
    const auto& find_guests = host.stage->clock.find_guests;
    return find_guests && !others.empty() ? find_guests(others) : std::vector<FileClock::Guest>();
  }

  void find_host(Input& guest) {
    for (Input& host : inputs_) {
      const auto found =
          std::ranges::find(host.guests, guest.stage->clock.trace_id, &FileClock::Guest::trace_id);
      if (&host == &guest || host.host == &guest || found == host.guests.end()) continue;
      guest.host = &host;
      // trace-cmd names a guest by its vsock address unless it was told better.
      const bool named = !found->name.empty() && !parse_integer<uint32_t>(found->name);
      const std::string& chosen = guest.stage->options().machine;
      const std::string stem = guest.stage->options().stem();
      const std::string name = !chosen.empty()  ? chosen
                               : named          ? found->name
                               : stem != "host" ? stem
                                                : "guest";
      guest.stage->machines.front().name = name;
      const MachineId machine = host.stage->machine(name);
      for (uint32_t index = 0; index < found->vcpu_threads.size(); ++index) {
        if (found->vcpu_threads[index] > Tid{0})
          host.stage->vcpus.push_back({machine, index, found->vcpu_threads[index]});
      }
      if (found->vcpu_threads.empty()) {
        host.stage->warn("it does not say which threads run " + name_of(*guest.stage) +
                         ", so `report` will show no vCPUs");
      }
      return;
    }
  }

  // A guest's times are shifted into its host's ticks, and so go wherever those do.
  static bool follows_host(const Input& input) {
    return input.host != nullptr && input.stage->clock.shifted_to_host &&
           input.stage->options().syncs.empty();
  }

  // A host and its guest count alike, so either's --rate serves both.
  std::optional<Rate> rate_of(const Input& input) const {
    if (input.stage->options().rate) return input.stage->options().rate;
    if (input.stage->clock.rate || input.stage->empty()) return input.stage->clock.rate.value_or(Rate{});
    for (const Input& other : inputs_) {
      if ((other.host == &input || input.host == &other) && other.stage->options().rate)
        return other.stage->options().rate;
    }
    return std::nullopt;
  }

  Rate required_rate(const Input& input) const {
    if (const auto rate = rate_of(input)) return *rate;
    throw UsageError(name_of(*input.stage) +
                     " counts ticks and does not say how fast; give --rate after its --input, as "
                     "in --rate 2.4GHz, or two --sync points");
  }

  TimeMap own_map(const Input& input) const {
    return {{Stamp{0}, input.stage->clock.origin}, required_rate(input)};
  }

  std::optional<Nanos> wall_clock_of(const Input& input) const {
    if (input.stage->clock.wall_clock || !rate_of(input)) return input.stage->clock.wall_clock;
    return own_map(input).time_of(input.stage->first()) >= kEarliestWallClock ? std::optional(0ns)
                                                                              : std::nullopt;
  }

  int64_t drift_of(const Input& input, const TimeMap& map) const {
    const auto rate = rate_of(input);
    return rate ? std::llround(std::min(TimeMap({}, *rate).period() / map.period() - 1, 1e9) * 1e9) : 0;
  }

  Aligned place_as_told(const Input& input) const {
    const InputOptions& options = input.stage->options();
    std::vector<SyncPoint> points = options.syncs;
    std::sort(points.begin(), points.end(),
              [](const SyncPoint& a, const SyncPoint& b) { return a.stamp < b.stamp; });
    const auto falls = [](const SyncPoint& a, const SyncPoint& b) {
      return a.stamp == b.stamp || a.time >= b.time;
    };
    if (std::adjacent_find(points.begin(), points.end(), falls) != points.end()) {
      throw UsageError("the --sync points of " + name_of(*input.stage) +
                       " do not rise together; give ticks as unwrapped");
    }
    TimeMap map = points.empty()       ? own_map(input)
                  : points.size() == 1 ? TimeMap(points[0], required_rate(input))
                                       : TimeMap(points);
    if (!points.empty()) {
      std::vector<Bracket> evidence;
      evidence.reserve(points.size());
      const Nanos tick{std::llround(std::min(map.period(), 1e15))};
      for (const SyncPoint& point : points)
        evidence.push_back({point.time, point.time - tick, point.time + tick});
      map.bound_by(evidence, points.size() == 1 ? kDefaultMaxDriftPpm : kWanderPpm);
    }
    map.shift(options.offset.value_or(0ns));
    const int64_t drift = drift_of(input, map);
    return {input.stage, std::move(map), points.empty() ? "--offset" : "--sync", drift};
  }

  const Mentions& mentions_of(Input& input) const {
    if (!input.mentions) input.mentions = find_mentions(*input.stage, match_);
    return *input.mentions;
  }

  // Against the first input that is placed and shares a value with it. Empty if there is none.
  std::optional<Aligned> place_by_match(Input& input) {
    for (Input& other : inputs_) {
      if (!other.aligned) continue;
      std::vector<Match> matches;
      Nanos inherited{};
      const TimeMap& known = other.aligned->map;
      for (const auto& [value, own] : mentions_of(input)) {
        const auto theirs = mentions_of(other).find(value);
        if (theirs == mentions_of(other).end()) continue;
        matches.push_back({own, known.time_of(theirs->second.first), known.time_of(theirs->second.last)});
        inherited = std::max(inherited, known.error_at(matches.back().first));
      }
      if (matches.empty()) continue;
      const size_t all = matches.size();
      if (all == 1) required_rate(input);
      auto fit = fit_matches(std::move(matches), rate_of(input), inherited);
      if (!fit) {
        throw UsageError(
            "the " + format_count(all) + " values of '" + match_ + "' that " + name_of(*input.stage) +
            " shares with " + name_of(*other.stage) +
            " fit no steady clock; --match a field whose values are not reused, and check --rate");
      }
      if (fit->used < all)
        input.stage->warn(format_count(all - fit->used) + " of " + format_count(all) +
                          " matches disagree with the rest, and were not used");
      matched_ = true;
      const int64_t drift = drift_of(input, fit->map);
      return Aligned{input.stage, std::move(fit->map), "--match", drift};
    }
    return std::nullopt;
  }

  Aligned place(Input& input) {
    const Stage& stage = *input.stage;
    if (stage.empty()) return {input.stage, own_map(input), "own clock"};
    if (follows_host(input) && input.host->aligned) {
      Aligned aligned{input.stage, input.host->aligned->map, "trace-cmd time shift",
                      input.host->aligned->drift_ppb};
      aligned.map.shift(stage.options().offset.value_or(0ns));
      return aligned;
    }
    if (!match_.empty()) {
      if (auto aligned = place_by_match(input)) return std::move(*aligned);
      if (!mentions_of(input).empty() || !result_.wall_clock || !wall_clock_of(input)) {
        throw UsageError(name_of(stage) + " shares no value of '" + match_ +
                         "' with an input before it; --match a field that "
                         "both have, or give it --offset or --sync");
      }
    }
    if (input.host != nullptr || reference_ == nullptr) {
      throw UsageError(name_of(stage) +
                       " is a trace-cmd guest with no time shift to its host; record it again, "
                       "or give it --sync or --offset, or give --match");
    }
    return place_by_clocks(input);
  }

  Aligned place_by_clocks(const Input& input) const {
    const Stage& stage = *input.stage;
    TimeMap map = own_map(input);
    if (const auto own = wall_clock_of(input); own && result_.wall_clock) {
      map.shift(*own - *result_.wall_clock);
      return {input.stage, std::move(map), "wall clock"};
    }
    const bool alike = wall_clock_of(input).has_value() == result_.wall_clock.has_value();
    if (!stage.clock.is_trace_time || !reference_->stage->clock.is_trace_time || !alike) {
      throw UsageError(
          "nothing relates the clock of " + name_of(stage) + " to that of " + name_of(*reference_->stage) +
          "; after its --input give --offset (0 if they share a clock) or --sync, or give --match FIELD");
    }
    stage.warn("its times are taken to be on the clock of " + name_of(*reference_->stage) +
               ", as JSON lines define them; give --offset 0 if so, or else --offset, --sync or --match");
    return {input.stage, std::move(map), "same clock"};
  }

  const std::string& match_;
  std::vector<Input> inputs_;
  const Input* reference_ = nullptr;
  bool matched_ = false;
  Alignment result_;
};

}  // namespace

Alignment align(std::list<Stage>& stages, const std::string& match) { return Aligner(stages, match).run(); }

}  // namespace hvtrace::import
