#include "sources/kernel/arm64_code.hpp"

namespace hvtrace {

std::optional<Instruction> decode_arm64(std::string_view code) {
  using Flow = Instruction::Flow;
  uint32_t word = 0;
  constexpr size_t kBytes = sizeof word;
  if (code.copy(reinterpret_cast<char*>(&word), kBytes) != kBytes) return std::nullopt;
  const auto is = [word](uint32_t mask, uint32_t pattern) { return (word & mask) == pattern; };
  // Those bits count instructions from this one's start, and have a sign.
  const auto jump = [word](int lowest, int bits) {
    const int64_t steps = static_cast<int32_t>(word << (32 - lowest - bits)) >> (32 - bits);
    return Instruction{kBytes, Flow::kJump, (steps - 1) * int64_t{kBytes}};
  };
  if (is(0xfc000000, 0x14000000)) return jump(0, 26);                                 // b
  if (is(0xff000000, 0x54000000)) return jump(5, 19);                                 // b.cond
  if (is(0x7e000000, 0x34000000)) return jump(5, 19);                                 // cbz, cbnz
  if (is(0x7e000000, 0x36000000)) return jump(5, 14);                                 // tbz, tbnz
  if (is(0xfc000000, 0x94000000)) return Instruction{kBytes, Flow::kCall};            // bl
  if (is(0xfeff0000, 0xd63f0000)) return Instruction{kBytes, Flow::kCall};            // blr, blraa
  if (is(0xfeff0000, 0xd61f0000)) return Instruction{kBytes, Flow::kComputedJump};    // br, braa
  if (is(0xfffffc1f, 0xd65f0000)) return Instruction{kBytes, Flow::kReturn};          // ret
  if (is(0xffff0000, 0xd65f0000) || is(0xff000000, 0x55000000)) return std::nullopt;  // retaa, retaasppc
  return Instruction{kBytes};
}

}  // namespace hvtrace
