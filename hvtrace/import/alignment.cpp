#include "import/alignment.hpp"

#include <cmath>

#include "base/error.hpp"
#include "base/text.hpp"
#include "import/guest_fit.hpp"
#include "import/host_fit.hpp"
#include "import/matching.hpp"

namespace hvtrace::import {
namespace {

std::string name_of(const Stage& stage) { return "'" + stage.options().path + "'"; }

class Aligner {
 public:
  Aligner(std::list<Stage>& stages, const std::string& match) : match_(match), moves_(find_moves(stages)) {
    for (Stage& stage : stages) inputs_.push_back({&stage});
    for (Input& input : inputs_) input.guests = guests_of(input);
    for (Input& input : inputs_) find_host(input);
    for (Input& input : inputs_) find_vm(input);
  }

  Alignment run() {
    const auto is_free = [](const Input& input) {
      return !input.stage->options().placed() && input.host == nullptr && input.runs_on == nullptr &&
             !input.stage->empty();
    };
    auto first = std::find_if(inputs_.begin(), inputs_.end(), is_free);
    // A guest's clock is the trace's only if nothing else can be.
    if (first == inputs_.end()) {
      first = std::find_if(inputs_.begin(), inputs_.end(), [](const Input& input) {
        return input.runs_on != nullptr && !input.stage->options().placed();
      });
    }
    if (first != inputs_.end()) {
      reference_ = &*first;
      first->aligned = Aligned{first->stage, own_map(*first), "own clock", 0, true};
      result_.wall_clock = wall_clock_of(*first);
      result_.wall_clock_error = first->stage->clock.wall_clock_error;
    }
    for (Input& input : inputs_) {
      if (input.stage->options().placed() && !follows_host(input)) input.aligned = place_as_told(input);
    }
    for (const bool guests : {false, true}) {
      for (Input& input : inputs_) {
        if (match_.empty()) place_other_hosts();
        if (!input.aligned && (input.host != nullptr || input.runs_on != nullptr) == guests)
          input.aligned = place(input);
      }
    }
    join_guests();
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
    Input* runs_on = nullptr;  // If only that one's KVM events show that it is its host.
    HostedVm vm{};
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

  const Aligned* placed(const Stage* stage) const {
    const Input& input = *std::ranges::find(inputs_, stage, &Input::stage);
    return input.aligned ? &*input.aligned : nullptr;
  }

  // A VM may have gone from host to host, so each that is placed can place another.
  void place_other_hosts() {
    for (bool placed_one = !moves_.empty(); std::exchange(placed_one, false);) {
      for (Input& input : inputs_) {
        for (const Input& other : inputs_) {
          if (input.aligned || !other.aligned) continue;
          input.aligned = fit_host(*input.stage, *other.aligned, moves_);
          placed_one |= input.aligned.has_value();
        }
      }
    }
  }

  void join_guests() {
    std::set<AgentId> counted;
    for (const Move& move : moves_) {
      const Nanos resumed = placed(move.destination)->map.time_of(Stamp{move.in.ended.count()});
      const Nanos stopped = placed(move.source)->map.time_of(Stamp{move.out.ended.count()});
      join_guest(move,
                 move.out.ended - move.in.ended + std::clamp(resumed - stopped, -kNever / 2, kNever / 2));
      if (move.in.link != AgentId{} && move.in.link == move.out.link && counted.insert(move.in.link).second)
        ++result_.handovers[move.destination->machines[raw(move.guest)].name];
    }
  }

  static bool is_one_kernel(const Stage& stage) {
    const auto is_switch = [](const Schema& schema) { return schema.full_name() == "sched:sched_switch"; };
    return !stage.is_read_in_place() && stage.machines.size() == 1 &&
           std::ranges::any_of(stage.schemas, is_switch);
  }

  static std::string machine_of(const Stage& stage) {
    return !stage.options().machine.empty() || stage.machines.empty() ? stage.options().machine
                                                                      : stage.machines.front().name;
  }

  // Without --guest-of, it takes an input for a guest only if there is one host, one VM and one other kernel.
  void find_vm(Input& guest) {
    const std::optional<Tid> wanted = guest.stage->options().guest_of;
    const auto is_host = [&](const Input& other) {
      return &other != &guest && !other.stage->is_read_in_place() && has_guest_entries(*other.stage);
    };
    const auto host = std::find_if(inputs_.begin(), inputs_.end(), is_host);
    const auto is_other_kernel = [&](const Input& other) {
      return &other != &*host && is_one_kernel(*other.stage);
    };
    if (!wanted && (host == inputs_.end() || guest.host != nullptr || !host->stage->vcpus.empty() ||
                    !is_other_kernel(guest) || has_guest_entries(*guest.stage) ||
                    machine_of(*guest.stage) == machine_of(*host->stage)))
      return;
    std::vector<HostedVm> vms = host != inputs_.end() ? find_vms(*host->stage) : std::vector<HostedVm>();
    std::string known;
    for (const HostedVm& vm : vms) {
      for (const auto& [thread, index] : vm.threads) {
        if (index == 0)
          known += (known.empty() ? "" : ", ") +
                   std::to_string(vm.process != kNoPid ? raw(vm.process) : raw(thread));
      }
    }
    if (wanted) choose_vm(vms, *wanted);
    const bool is_clear = vms.size() == 1 && has_one_thread_each(vms.front()) &&
                          (wanted || std::count_if(inputs_.begin(), inputs_.end(), is_other_kernel) == 1);
    if (!is_clear && wanted) {
      throw UsageError("--guest-of " + std::to_string(raw(*wanted)) +
                       " names no VM of another input's kvm_entry events" +
                       (known.empty() ? "" : "; give one of " + known));
    }
    if (!is_clear) {
      if (!known.empty())
        guest.stage->warn("if it is a guest of " + name_of(*host->stage) + ", give --guest-of with one of " +
                          known);
      return;
    }
    if (!wanted) guest.stage->warn("it is taken to be the guest of the only VM in " + name_of(*host->stage));
    link(guest, *host, std::move(vms.front()));
  }

  static bool has_one_thread_each(const HostedVm& vm) {
    return std::ranges::count_if(vm.threads, [](const auto& vcpu) { return vcpu.second == 0; }) == 1;
  }

  // Where processes are not known, the threads of several VMs cannot be told apart, and `id` is the only
  // vCPU.
  static void choose_vm(std::vector<HostedVm>& vms, Tid id) {
    std::erase_if(vms,
                  [&](const HostedVm& vm) { return raw(vm.process) != raw(id) && !vm.threads.contains(id); });
    if (vms.size() == 1 && vms.front().threads.contains(id) && !has_one_thread_each(vms.front()))
      vms.front().threads = {{id, 0}};
  }

  static void link(Input& guest, Input& host, HostedVm vm) {
    Stage& stage = *host.stage;
    if (stage.machines.size() == 1) stage.machines.front().name = machine_of(stage);
    std::string name = machine_of(*guest.stage);
    if (name == stage.machines.front().name)
      name = guest.stage->options().stem() != name ? guest.stage->options().stem() : "guest";
    guest.stage->machines.front().name = name;
    const MachineId machine = stage.machine(name);
    for (const auto& [thread, index] : vm.threads) stage.vcpus.push_back({machine, index, thread});
    guest.runs_on = &host;
    guest.vm = std::move(vm);
  }

  // A guest's wall clock may be off by a second, which would make nonsense of what its vCPUs did meanwhile.
  Aligned place_by_run_time(const Input& guest, TimeMap by_wall_clock) const {
    const Input& host = *guest.runs_on;
    if (auto map = host.aligned ? fit_to_run_time(*guest.stage, by_wall_clock, *host.stage, host.aligned->map,
                                                  guest.vm)
                                : std::nullopt) {
      const int64_t drift = drift_of(guest, *map);
      return {guest.stage, std::move(*map), "vCPU run time", drift};
    }
    guest.stage->warn(
        "its records fit no one place among its vCPUs' runs, so only its wall clock places it; before you "
        "trust `why`, give --sync or --match");
    by_wall_clock.leave_unbounded();
    return {guest.stage, std::move(by_wall_clock), "wall clock"};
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
      if (input.runs_on != nullptr) return place_by_run_time(input, std::move(map));
      // The inputs of one machine have read the same clock.
      if (machine_of(stage) != machine_of(*reference_->stage))
        bound_by_wall_clocks(map, stage, *reference_->stage);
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
  std::vector<Move> moves_;
  std::vector<Input> inputs_;
  const Input* reference_ = nullptr;
  bool matched_ = false;
  Alignment result_;
};

}  // namespace

Alignment align(std::list<Stage>& stages, const std::string& match) { return Aligner(stages, match).run(); }

}  // namespace hvtrace::import
