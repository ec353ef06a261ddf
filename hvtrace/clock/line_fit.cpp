#include "clock/line_fit.hpp"

#include <algorithm>
#include <cstdlib>

namespace hvtrace {
namespace {

// The offsets that a line of one slope can have.
struct Corridor {
  Nanos low = -kNever;
  Nanos high = kNever;
};

Corridor corridor(std::span<const Bracket> brackets, const Line& through_zero) {
  Corridor result;
  for (const Bracket& bracket : brackets) {
    const Nanos base = through_zero.at(bracket.x);
    if (bracket.before != -kNever) result.low = std::max(result.low, bracket.before - base);
    if (bracket.after != kNever) result.high = std::min(result.high, bracket.after - base);
  }
  return result;
}

}  // namespace

Line fit_line(std::span<const Bracket> brackets, int64_t max_slope_ppb) {
  const Nanos x = brackets.back().x;
  const Corridor level = corridor(brackets, {x, 0ns, 0});
  if (level.low == -kNever) return {x, level.high, 0};
  if (level.high == kNever) return {x, level.low, 0};

  // The margin is concave in the slope. A slope must earn a tenth of the time that it moves the line by,
  // or noise between two nearby samples would tilt it.
  const Int128 reach = std::chrono::abs(x - brackets.front().x).count() + Nanos{10ms}.count();
  const auto score = [&](int64_t slope) {
    const Corridor tilted = corridor(brackets, {x, 0ns, slope});
    return Int128{(tilted.high - tilted.low).count()} * 10'000'000'000 - reach * std::abs(slope);
  };
  int64_t least = -max_slope_ppb;
  int64_t most = max_slope_ppb;
  while (most - least > 8) {
    const int64_t third = (most - least) / 3;
    if (score(least + third) < score(most - third)) {
      least += third;
    } else {
      most -= third;
    }
  }
  const int64_t slope = score(0) >= score((least + most) / 2) ? 0 : (least + most) / 2;
  const Corridor best = corridor(brackets, {x, 0ns, slope});
  return {x, best.low + (best.high - best.low) / 2, slope};
}

}  // namespace hvtrace
