#include "recorder/roll_call.hpp"

#include <algorithm>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "sources/kernel/slice_request.hpp"
#include "wire/requests.hpp"

namespace hvtrace {
namespace {

// Enabling a whole kernel's tracepoints takes an emulated guest up to this long.
constexpr Nanos kLongestStart = 60s;
// The service's own guests are in sessions that did not ask for them, and must not hold those up for long.
constexpr Nanos kLongestUnaskedStart = 15s;
// A report must fit in one packet.
constexpr size_t kMostAbsenteeNotes = 50;

bool has_joined(const Guest* guest) {
  return guest != nullptr && guest->confirmed() && guest->refusal().empty();
}

}  // namespace

RollCall::RollCall(Merger& merger, const SessionConfig& config)
    : merger_(merger),
      request_(without_slices(config.sources)),
      names_vms_(!config.vms.empty()),
      began_(absolute_now()) {}

bool RollCall::is_singled_out(const std::string& name) const {
  return wire::request_for(name, request_) != wire::request_for("", request_);
}

// One that an earlier session has given up on is not waited for again.
Nanos RollCall::worth_waiting_until(const std::string& name) const {
  const Guest* guest = merger_.find_guest(name);
  if (guest == nullptr || !guest->synchronized() || guest->confirmed() || guest->is_paused() ||
      guest->asked_at() < began_) {
    return -kNever;
  }
  return std::min(guest->expected_until(), began_ + (names_vms_ ? kLongestStart : kLongestUnaskedStart));
}

Task<> RollCall::await(EventLoop& loop, std::vector<std::string> guests, VmPool::SlowGuests slow) {
  guests_ = std::move(guests);
  const auto deadline = [this] {
    Nanos latest = -kNever;
    for (const std::string& name : guests_) latest = std::max(latest, worth_waiting_until(name));
    return latest;
  };
  const auto is_over = [&] { return deadline() <= absolute_now(); };
  while (!is_over()) co_await loop.until(is_over, std::max(0ns, deadline() - absolute_now()));
  for (const std::string& name : guests_) note_if_absent(name, slow);
}

void RollCall::note_if_absent(const std::string& name, const VmPool::SlowGuests& slow) {
  Guest* guest = merger_.find_guest(name);
  if (guest == nullptr) return;
  const bool refused = guest->confirmed() && !guest->refusal().empty();
  if (refused && is_singled_out(name)) throw Error(name + ": " + guest->refusal());
  if (has_joined(guest)) return;
  if (const auto found = slow.find(name); found != slow.end()) {
    absentees_.push_back({name, found->second, true, true});
  } else if (guest->attached() && !guest->is_paused()) {
    absentees_.push_back(
        {name, name + ": its agent did not confirm the start; check that the guest runs", names_vms_});
  } else if (guest->link().has_stream()) {
    // The user has been warned that it is paused, or has no agent.
    absentees_.push_back({.name = name, .announced = true});
  }
}

void RollCall::update(Absentee& absentee) const {
  if (absentee.joined) return;
  const Guest* guest = merger_.find_guest(absentee.name);
  if (has_joined(guest)) {
    absentee.joined = guest->confirmed_at();
  } else if (guest != nullptr && guest->confirmed()) {
    absentee.reason = absentee.name + ": " + guest->refusal();
    absentee.too_late = true;
  } else {
    absentee.too_late |= absolute_now() - began_ > kLongestStart;
  }
}

Task<> RollCall::insist(EventLoop& loop) {
  // Rounds run, so the condition is asked often enough.
  co_await loop.until([this] { return report(false).settled; });
  for (const Absentee& absentee : absentees_) {
    if (absentee.needed && absentee.too_late) throw Error(absentee.reason);
  }
}

void RollCall::announce() {
  for (Absentee& absentee : absentees_) {
    update(absentee);
    if (absentee.joined || std::exchange(absentee.announced, true)) continue;
    Guest* guest = merger_.find_guest(absentee.name);
    const bool refused = guest != nullptr && guest->confirmed();
    warn(absentee.reason + (refused ? ". The recording goes on without it"
                                    : ". The recording has begun, and it joins when it can"));
    if (guest != nullptr) guest->mark_absent(refused ? "it refused to record" : "it has not begun to record");
  }
}

Nanos RollCall::ready_at() const {
  Nanos latest = -kNever;
  for (const std::string& name : guests_) {
    const Guest* guest = merger_.find_guest(name);
    if (has_joined(guest)) latest = std::max(latest, guest->confirmed_at());
  }
  return latest;
}

StartReport RollCall::report(bool last) {
  StartReport report;
  for (Absentee& absentee : absentees_) {
    update(absentee);
    const bool fails = absentee.needed && (absentee.too_late || (last && !absentee.joined));
    report.settled &= !absentee.needed || fails || absentee.joined;
    if (!fails && !last) continue;
    std::string fate = absentee.reason;
    if (absentee.joined) {
      fate = absentee.name + " joined " + format_duration(std::max(0ns, *absentee.joined - start_)) +
             " after the start; until then the trace has only the host's view of it";
    } else if (last) {
      fate = absentee.name + " never joined the recording, so the trace has only the host's view of it";
      if (fails) fate = absentee.reason + ". " + fate;
    }
    if (fails && report.failure.empty()) {
      report.failure = std::move(fate);
    } else if (last && report.notes.size() < kMostAbsenteeNotes) {
      report.notes.push_back(std::move(fate));
    }
  }
  report.settled |= !report.failure.empty();
  return report;
}

}  // namespace hvtrace
