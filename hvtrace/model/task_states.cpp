#include "model/task_states.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace hvtrace {
namespace {

constexpr uint64_t kTaskBlocked = 0x2;
constexpr uint64_t kTaskParked = 0x40;
constexpr uint64_t kTaskIdle = 0x80;
constexpr uint64_t kTaskSwitchedForGood = kTaskDead | 0x200;
constexpr uint64_t kTaskKillable = 0x400;
constexpr uint64_t kTaskWaking = 0x800;
constexpr uint64_t kTaskNoLoad = 0x1000;

// Before Linux 4.14 the six lowest bits were as they are now, and these came next.
constexpr uint64_t kStableStateBits = 0x3f;
constexpr std::array<uint64_t, 5> kOldHighStates{kTaskSwitchedForGood, kTaskKillable, kTaskWaking,
                                                 kTaskParked, kTaskNoLoad};
constexpr uint64_t kFirstOldHighBit = 0x40;

// Empty for a kernel that numbers states as traces do.
std::optional<uint64_t> old_preemption_bit(std::string_view release) {
  const auto parts = split(release, ".-+");
  const auto number = [&](size_t index) {
    return parts.size() > index ? parse_integer<int>(parts[index]) : 0;
  };
  const std::pair version{number(0).value_or(0), number(1).value_or(0)};
  if (version.first == 0 || version >= std::pair(4, 14)) return std::nullopt;
  return version >= std::pair(4, 8)   ? 0x1000
         : version >= std::pair(4, 2) ? 0x800
         : version >= std::pair(3, 9) ? 0x400
                                      : 0x200;
}

}  // namespace

const Field& task_state_field() {
  static const Field kField{"prev_state",
                            FieldType::kInt,
                            {{0, "R"},
                             {1, "S"},
                             {kTaskBlocked, "D"},
                             {4, "T"},
                             {8, "t"},
                             {kTaskSwitchedForGood, "x"},
                             {kTaskDead, "X"},
                             {kTaskZombie, "Z"},
                             {kTaskParked, "P"},
                             {kTaskIdle, "I"},
                             {kTaskPreempted, "R+"},
                             {kTaskKillable, "K"},
                             {kTaskWaking, "W"},
                             {kTaskNoLoad, "N"}},
                            true};
  return kField;
}

std::optional<uint64_t> task_state_named(std::string_view letters) {
  // trace-cmd's plugin prints a recent kernel's I as W, and a thread never leaves its CPU only waking.
  if (letters == "W") return kTaskIdle;
  uint64_t state = 0;
  for (std::string_view letter : split(letters, "|")) {
    if (letter.ends_with('+')) {
      state |= kTaskPreempted;
      letter.remove_suffix(1);
    }
    const std::vector<Symbol>& symbols = task_state_field().symbols;
    const auto symbol =
        std::find_if(symbols.begin(), symbols.end(), [&](auto& one) { return one.name == letter; });
    if (symbol == symbols.end()) return std::nullopt;
    state |= symbol->value;
  }
  if (letters.empty()) return std::nullopt;
  return state == (kTaskBlocked | kTaskNoLoad) ? kTaskIdle : state;
}

uint64_t task_state_from(uint64_t reported, std::string_view release) {
  const std::optional<uint64_t> preempted = old_preemption_bit(release);
  if (!preempted) return reported;
  uint64_t state = (reported & kStableStateBits) | ((reported & *preempted) != 0 ? kTaskPreempted : 0);
  for (uint64_t bit = kFirstOldHighBit; const uint64_t meaning : kOldHighStates) {
    if (bit < *preempted && (reported & bit) != 0) state |= meaning;
    bit <<= 1;
  }
  return state == (kTaskBlocked | kTaskNoLoad) ? kTaskIdle : state;
}

uint64_t task_state_on(uint64_t state, std::string_view release) {
  const std::optional<uint64_t> preempted = old_preemption_bit(release);
  if (!preempted) return state & kTaskStateMask;
  if (state == kTaskIdle) state = kTaskBlocked | kTaskNoLoad;
  uint64_t reported = (state & kTaskPreempted) != 0 ? *preempted : 0;
  for (uint64_t bit = kFirstOldHighBit; const uint64_t meaning : kOldHighStates) {
    if ((state & meaning) == meaning && bit < *preempted) {
      reported |= bit;
      state &= ~meaning;
    }
    bit <<= 1;
  }
  return reported | (state & kStableStateBits);
}

}  // namespace hvtrace
