// The states in which a thread leaves its CPU. A trace has them as Linux numbers them since 4.14.
#pragma once

#include <optional>
#include <string_view>

#include "record/schema.hpp"

namespace hvtrace {

inline constexpr uint64_t kTaskDead = 0x10;
inline constexpr uint64_t kTaskZombie = 0x20;
inline constexpr uint64_t kTaskPreempted = 0x100;
// Above this are letters that only older kernels print.
inline constexpr uint64_t kTaskStateMask = 0x1ff;

// The field `prev_state` of an imported switch.
const Field& task_state_field();

// From letters such as "S", "R+" or "D|K". Empty if one is not known.
std::optional<uint64_t> task_state_named(std::string_view letters);

// From and to the number that a kernel of this release reports. An empty release stands for a recent one.
uint64_t task_state_from(uint64_t reported, std::string_view release);
uint64_t task_state_on(uint64_t state, std::string_view release);

}  // namespace hvtrace
