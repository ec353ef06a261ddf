#include "import/perfetto/clocks.hpp"

#include <algorithm>

namespace hvtrace::import::perfetto {
namespace {

enum SnapshotField : uint32_t { kSnapshotClock = 1, kPrimaryClock = 2 };
enum ClockField : uint32_t { kClockId = 1, kClockReading = 2, kIsIncremental = 3, kClockUnit = 4 };

bool is_own_clock(uint64_t clock) { return clock >= kFirstOwnClock && clock <= kLastOwnClock; }

// By id. Readings are in nanoseconds.
std::map<uint64_t, OwnClock> clocks_in(std::string_view snapshot) {
  constexpr uint64_t kLargestUnit = 1'000'000'000;
  std::map<uint64_t, OwnClock> clocks;
  for_each_field(snapshot, [&](const MessageField& field) {
    const uint64_t id = field.tag == kSnapshotClock ? field_of(field.bytes, kClockId).number : 0;
    if (id == 0 || id > kLastOwnClock) return;
    const auto unit =
        static_cast<int64_t>(std::clamp<uint64_t>(field_of(field.bytes, kClockUnit).number, 1, kLargestUnit));
    clocks[id] = {unit, field_of(field.bytes, kIsIncremental).number != 0,
                  Int128{field_of(field.bytes, kClockReading).number} * unit};
  });
  return clocks;
}

Stamp checked(Int128 time) {
  if (time > kNever.count() || time < -kNever.count()) throw BadMessage{"the event's time is out of range"};
  return Stamp{static_cast<int64_t>(time)};
}

}  // namespace

std::optional<Int128> Clocks::offset_of(uint64_t clock) const {
  const auto found = to_trace_.find(clock == 0 ? primary_ : clock);
  return found != to_trace_.end() ? std::optional(found->second) : std::nullopt;
}

void Clocks::add_snapshot(std::string_view message, Sequence& sequence, bool may_choose) {
  const std::map<uint64_t, OwnClock> clocks = clocks_in(message);
  if (clocks.empty()) return;
  uint64_t chosen = field_of(message, kPrimaryClock).number;
  // A program that traces by itself may give no BOOTTIME at all.
  if (chosen == 0 && !has_snapshot_ && !clocks.contains(kBoottime))
    chosen = clocks.contains(kMonotonic) ? kMonotonic : clocks.begin()->first;
  if (may_choose && chosen != 0 && chosen != primary_ && !is_own_clock(chosen))
    to_trace_ = {{primary_ = chosen, 0}};
  has_snapshot_ = true;

  auto known = clocks.find(primary_);
  if (known == clocks.end())
    known = std::find_if(clocks.begin(), clocks.end(),
                         [&](const auto& one) { return to_trace_.contains(one.first); });
  if (known == clocks.end()) return;
  const Int128 now = known->second.reading + to_trace_.at(known->first);
  for (const auto& [id, clock] : clocks) {
    if (is_own_clock(id)) {
      (sequence.clocks[id] = clock).to_trace = now - clock.reading;
    } else {
      to_trace_[id] = now - clock.reading;
    }
  }
}

void Clocks::add_sync(std::string_view message, const Clocks& host) {
  enum SyncField : uint32_t { kRound = 1, kOwnSide = 2, kHostSide = 3 };
  std::optional<std::pair<Int128, Int128>> last;  // BOOTTIME here, and then on the host.
  for_each_field(message, [&](const MessageField& round) {
    if (round.tag != kRound) return;
    const auto own = clocks_in(field_of(round.bytes, kOwnSide).bytes);
    const auto theirs = clocks_in(field_of(round.bytes, kHostSide).bytes);
    if (!own.contains(kBoottime) || !theirs.contains(kBoottime)) return;
    const Int128 now = own.at(kBoottime).reading;
    const auto before = std::exchange(last, std::pair(now, theirs.at(kBoottime).reading));
    if (!before || now < before->first) return;
    // The host read its clock between two readings here.
    const Nanos error{raw(checked((now - before->first + 1) / 2))};
    if (std::exchange(is_synced_, true) && error >= error_) return;
    error_ = error;
    const Int128 moved = before->second - before->first - error.count() +
                         host.offset_of(kBoottime).value_or(0) - offset_of(kBoottime).value_or(0);
    for (auto& [id, offset] : to_trace_) offset += moved;
  });
}

Stamp Clocks::convert(uint64_t clock, Int128 reading) const {
  const std::optional<Int128> offset = offset_of(clock);
  if (!offset) throw BadMessage{"no snapshot relates the event's clock to the trace's"};
  return checked(reading + *offset);
}

Stamp Clocks::convert(uint64_t clock, uint64_t reading, Sequence& sequence) {
  const auto own = sequence.clocks.find(clock);
  if (own == sequence.clocks.end()) {
    // Where there is no snapshot at all, the clock that is used is the trace's.
    if (!has_snapshot_ && clock != 0 && !is_own_clock(clock) && to_trace_.size() == 1)
      to_trace_.try_emplace(clock, 0);
    return convert(clock, Int128{reading});
  }
  OwnClock& state = own->second;
  const Int128 nanos = Int128{reading} * state.unit + (state.incremental ? state.reading : 0);
  const Stamp stamp = checked(nanos + state.to_trace);
  state.reading = nanos;
  return stamp;
}

}  // namespace hvtrace::import::perfetto
