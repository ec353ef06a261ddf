#version 450
// Turns timestamps that lavapipe has copied into a buffer into those of odd_gpu.cpp's clock.
layout(local_size_x = 1) in;
layout(binding = 0) buffer Results { uvec2 words[]; };
layout(push_constant) uniform Copy {
  uvec2 offset;
  uint first_word;
  uint ticks_in_nanosecond;  // With 37 fraction bits.
};

void main() {
  uint place = first_word + gl_GlobalInvocationID.x;
  uvec2 time = words[place];
  // A query that was not written has left the word as the host set it.
  if (time == uvec2(~0u)) return;
  uint unused, low_high, high_low, high_high, carry;
  umulExtended(time.x, ticks_in_nanosecond, low_high, unused);
  umulExtended(time.y, ticks_in_nanosecond, high_high, high_low);
  uint middle = uaddCarry(low_high, high_low, carry);
  uint top = high_high + carry;
  uint low = uaddCarry(middle >> 5 | top << 27, offset.x, carry);
  words[place] = uvec2(low, ((top >> 5) + offset.y + carry) & 15u);
}
