// What each row of the table is measured in, and what it is held to.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace hvtrace::test {

enum class Better : uint8_t { kHigher, kLower };

struct Target {
  std::string_view prefix;  // Of benchmarks' names. The first that matches counts.
  std::string_view unit;
  Better better = Better::kLower;
  std::string_view peer{};
  // At most one of these: how many times better than the peer, or a figure to beat.
  std::optional<double> times{};
  std::optional<double> figure{};
  bool slow = false;  // It runs only when asked for.
};

inline constexpr std::array kTargets{
    Target{.prefix = "writer_and_recorder", .unit = "% of LTTng-UST", .figure = 40},
    Target{"writer", "ns/event", Better::kLower, "LTTng-UST", 8},
    // The peer's is one load and a branch too, so they are level but for the noise in half a nanosecond.
    Target{"disabled_event", "ns/event", Better::kLower, "LTTng-UST", 0.8},
    Target{"merge_16_files", "M events/s", Better::kHigher, "babeltrace2", 10},
    Target{.prefix = "merge_converting", .unit = "times as long", .figure = 1.5},
    Target{"merge_files", "M events/s", Better::kHigher},
    Target{"live", "M events/s", Better::kHigher, "release 1.0", 2},
    Target{"dump", "M events/s", Better::kHigher, "trace-cmd", 15},
    Target{"perfetto", "M events/s", Better::kHigher, "release 1.0", 2},
    Target{.prefix = "parquet", .unit = "M events/s", .better = Better::kHigher, .figure = 3},
    Target{.prefix = "idle_metrics", .unit = "% of a core", .figure = 1, .slow = true},
    Target{.prefix = "fleet_bytes", .unit = "MB an hour", .slow = true},
    Target{"disk", "bytes/event", Better::kLower, "trace.dat", 1},
    Target{"ping_pong", "times as long", Better::kLower, "trace-cmd", 1},
    Target{.prefix = "idle_service", .unit = "% of a core", .figure = 0.5},
    Target{.prefix = "idle_guest", .unit = "% of a core", .peer = "release 1.0", .figure = 3, .slow = true},
    Target{.prefix = "busy_guest", .unit = "% less", .peer = "release 1.0", .figure = 10, .slow = true},
    Target{"service_load/lanes:80", "MiB"},
    Target{.prefix = "service_load", .unit = "MiB", .figure = 256, .slow = true},
    Target{
        .prefix = "incidents", .unit = "right of 10", .better = Better::kHigher, .figure = 9, .slow = true},
    Target{.prefix = "why_thread", .unit = "times one reading"},
    Target{.prefix = "why", .unit = "times one reading", .figure = 2},
    Target{.prefix = "cut", .unit = "s", .figure = 0.2},
    Target{.prefix = "growth", .unit = "times as long", .figure = 12, .slow = true},
    Target{"", ""},
};

}  // namespace hvtrace::test
