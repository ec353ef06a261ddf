// The distinct types for times and ids.
#pragma once

#include <chrono>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace hvtrace {

using namespace std::chrono_literals;

// A duration, or a time counted from the origin of a machine's or the trace's clock.
using Nanos = std::chrono::nanoseconds;

// Beyond every real time, yet any two times in [-kNever, kNever] can be subtracted.
inline constexpr Nanos kNever{(int64_t{1} << 62) - 1};

// A bound this wide says nothing. It is shown as unknown.
constexpr bool is_unknown(Nanos bound) { return bound >= kNever / 2; }

// A reading of a source's clock. Only a clock map turns it into Nanos.
enum class Ticks : uint64_t {};

// Ids in a trace. Each kind is dense, from 0.
enum class MachineId : uint32_t {};
enum class SourceId : uint32_t {};
enum class LaneId : uint32_t {};
enum class SchemaId : uint32_t {};

// A random number that names a guest agent's part in one recording.
enum class AgentId : uint64_t {};

// Ids that a machine's kernel gives out.
enum class Pid : int32_t {};
enum class Uid : uint32_t {};
enum class Tid : int32_t {};
enum class DiskId : uint32_t {};  // As in block events: the major number above 20 bits of minor.

inline constexpr MachineId kHostMachine{0};
inline constexpr Pid kNoPid{-1};
inline constexpr Tid kNoTid{-1};
inline constexpr Uid kNoUid{UINT32_MAX};

template <class Enum>
constexpr std::underlying_type_t<Enum> raw(Enum value) {
  return static_cast<std::underlying_type_t<Enum>>(value);
}

// A machine's own clocks tick in nanoseconds.
constexpr Ticks as_ticks(Nanos time) { return Ticks{static_cast<uint64_t>(time.count())}; }
constexpr Nanos as_nanos(Ticks ticks) { return Nanos{static_cast<int64_t>(ticks)}; }

__extension__ using Int128 = __int128;

}  // namespace hvtrace
