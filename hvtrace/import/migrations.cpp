#include "import/migrations.hpp"

#include "model/vm_facts.hpp"

namespace hvtrace::import {
namespace {

// How late a hypervisor's event is taken to be at most, where the guest's clock does not tell.
constexpr Nanos kEventDelay = 250ms;
// If the guest ran for longer than this between the two hosts, it was on a third one.
constexpr Nanos kMostUnseenRunning = 2s;
// Where no agent shows that two hosts saw one migration, their wall clocks must agree this well.
constexpr Nanos kMostWallDisagreement = 1min;

std::optional<Nanos> wall_time(const Stage& stage, Nanos time) {
  return stage.clock.wall_clock ? std::optional(*stage.clock.wall_clock + time) : std::nullopt;
}

// So that any few of a file's times can be added.
bool has_usable_times(const Migration& side) {
  const auto fits = [](Nanos time) { return abs(time) < kNever / 8; };
  return fits(side.ended) && (side.paused == -kNever || fits(side.paused)) &&
         (side.sample.reading == Ticks{} || (side.sample.reading < as_ticks(kNever / 8) &&
                                             fits(side.sample.before) && fits(side.sample.after)));
}

// How well the two sides fit, where 0 is certain. Nothing if they are of different migrations.
std::optional<Nanos> distance_between(const Move& move) {
  if (move.out.link != AgentId{} && move.in.link != AgentId{})
    return move.out.link == move.in.link ? std::optional(0ns) : std::nullopt;
  const auto left = wall_time(*move.source, move.out.ended);
  const auto came = wall_time(*move.destination, move.in.ended);
  if (!left || !came || abs(*left / 2 - *came / 2) > kMostWallDisagreement / 2) return std::nullopt;
  return abs(*left - *came) + 1ns;
}

// The destination resumes between the source's pause and its stop. A guest's clock never runs while it stands
// still, so its samples on the two hosts bound that with no trust in when the events came.
void tie_clocks(Move& move) {
  const Migration& out = move.out;
  const Migration& in = move.in;
  if (!in.is_live || out.paused == -kNever || move.source->clock.absolute || move.destination->clock.absolute)
    return;
  const Move::Range by_events{out.paused - in.ended, out.ended - in.ended};
  Move::Range sure{by_events.least - kEventDelay, by_events.most + kEventDelay};
  if (out.sample.reading != Ticks{} && in.sample.reading > out.sample.reading) {
    const Nanos ran = as_nanos(in.sample.reading) - as_nanos(out.sample.reading);
    if (ran - (out.paused - out.sample.before) - (in.sample.after - in.ended) > kMostUnseenRunning) return;
    const Nanos drift = ran / 1'000'000 * kDefaultMaxDriftPpm + 1us;
    const Nanos resumed = in.sample.before - ran - drift;
    const Move::Range by_guest{out.sample.before + ran - drift - in.sample.after,
                               resumed <= in.ended ? out.ended - resumed : sure.most};
    if (by_guest.least <= by_guest.most) sure = by_guest;
  }
  if (sure.least > sure.most) return;
  move.offset = sure;
  move.likely = {std::clamp(by_events.least, sure.least, sure.most),
                 std::clamp(by_events.most, sure.least, sure.most)};
  if (move.likely.least > move.likely.most) move.likely = sure;
}

std::optional<Move> best_source_of(Move move, const std::string& uuid, const std::vector<Stage*>& traces) {
  std::optional<Move> best;
  Nanos least = kNever;
  for (Stage* source : traces) {
    const auto guest = std::ranges::find(source->machines, uuid, &MachineInfo::uuid);
    if (source == move.destination || guest == source->machines.end()) continue;
    // Later parts of one recording repeat its migrations.
    const auto has_the_arrival = [&](const Migration& side) {
      return side.direction == Migration::Direction::kIn && side.ended == move.in.ended;
    };
    if (std::ranges::any_of(guest->migrations, has_the_arrival)) continue;
    for (const Migration& out : guest->migrations) {
      if (out.direction != Migration::Direction::kOut || !has_usable_times(out)) continue;
      move.source = source;
      move.out = out;
      if (const auto distance = distance_between(move); distance && *distance < least) {
        least = *distance;
        best = move;
      }
    }
  }
  return best;
}

std::string& host_name_of(Stage& trace) { return trace.machines.front().name; }

// Two recordings are of one host if they have its name, and no VM went from one to the other.
void name_hosts(const std::vector<Stage*>& traces, const std::vector<Move>& moves) {
  const auto differ = [&](const Stage* a, const Stage* b) {
    const std::string& first = a->machines.front().system.hostname;
    const std::string& second = b->machines.front().system.hostname;
    return (!first.empty() && !second.empty() && first != second) ||
           std::ranges::any_of(moves, [&](const Move& move) {
             return (move.source == a && move.destination == b) ||
                    (move.source == b && move.destination == a);
           });
  };
  for (auto trace = traces.begin(); trace != traces.end(); ++trace) {
    std::string& name = host_name_of(**trace);
    if (name != "host") continue;
    const auto& chosen = (*trace)->options().machine;
    const auto is_taken = [&](const std::string& wanted) {
      return std::any_of(traces.begin(), trace, [&](Stage* other) {
        return host_name_of(*other) == wanted && differ(other, *trace);
      });
    };
    const std::string& hostname = (*trace)->machines.front().system.hostname;
    const std::string stem = (*trace)->options().stem();
    if (!chosen.empty()) {
      name = chosen;
    } else if (is_taken(name)) {
      const bool says_which =
          !hostname.empty() && hostname != traces.front()->machines.front().system.hostname;
      name = says_which && !is_taken(hostname) ? hostname : stem;
      for (int number = 2; is_taken(name); ++number) name = stem + "-" + std::to_string(number);
    }
  }
}

void name_guests(const std::vector<Stage*>& traces) {
  std::map<std::string, std::string> names;  // By UUID.
  std::map<std::string, std::string> hosts;  // Where each name was first seen.
  for (Stage* trace : traces) {
    for (MachineInfo& guest : std::span(trace->machines).subspan(1)) {
      if (guest.uuid.empty()) continue;
      const auto [known, is_new] = names.try_emplace(guest.uuid, guest.name);
      const std::string& host = host_name_of(*trace);
      if (is_new && hosts.try_emplace(guest.name, host).first->second != host)
        known->second += kHostSuffix + host;
      guest.name = known->second;
    }
  }
}

}  // namespace

std::vector<Move> find_moves(std::list<Stage>& stages) {
  std::vector<Stage*> traces;
  for (Stage& stage : stages) {
    if (stage.is_read_in_place() && !stage.machines.empty()) traces.push_back(&stage);
  }
  std::vector<Move> moves;
  for (Stage* destination : traces) {
    for (const MachineInfo& guest : destination->machines) {
      for (const Migration& in : guest.migrations) {
        if (in.direction != Migration::Direction::kIn || guest.uuid.empty() || !has_usable_times(in))
          continue;
        if (auto move = best_source_of({nullptr, destination, guest.id, {}, in}, guest.uuid, traces))
          tie_clocks(moves.emplace_back(*move));
      }
    }
  }
  name_hosts(traces, moves);
  name_guests(traces);
  return moves;
}

void join_guest(const Move& move, Nanos offset) {
  Stage& stage = *move.destination;
  const Migration in = move.in;
  const Nanos paused = move.offset ? std::min(move.out.paused - offset, in.ended) : in.ended;
  std::map<uint32_t, VcpuInfo*> threads;  // Those that were waiting for the guest, by index.
  for (VcpuInfo& vcpu : stage.vcpus) {
    if (vcpu.machine == move.guest && vcpu.from <= in.ended) threads[vcpu.index] = &vcpu;
  }
  for (const auto& [index, vcpu] : threads)
    vcpu->from = std::max(vcpu->from, paused + (in.ended - paused) / 2);
  if (in.link == AgentId{} || in.link != move.out.link) return;

  // The destination placed them as if the guest had never stood still, and could not say for how long it had.
  const Nanos standstill = move.offset ? move.offset->most - move.offset->least : kNever;
  stage.amend_records(
      [&stage, in, standstill, guest = move.guest, received = move.out.received](Event& record) {
        if (record.route != Route::kDeferred || stage.machine_of(record.lane) != guest) return true;
        const LaneInfo& lane = stage.lanes[raw(record.lane)];
        if (lane.spec.resent_link == in.link && lane.spec.resent_frame <= received) {
          Ledger& ledger = stage.sources[raw(lane.source)].status.ledger;
          if (record.schema == SchemaId{raw(Marker::kLost)})
            ledger.lost -= std::min(ledger.lost, record.payload[0]);
          if (raw(record.schema) > raw(Marker::kDetach) && ledger.deferred > 0) --ledger.deferred;
          return false;
        }
        if (record.time <= in.sample.after && record.time > in.ended - kMostWallDisagreement &&
            standstill < record.error)
          record.error = standstill + (in.sample.after - record.time) / 1'000'000 * kDefaultMaxDriftPpm +
                         (in.sample.after - in.sample.before);
        return true;
      });
}

}  // namespace hvtrace::import
