#include "sources/kernel/x86_code.hpp"

namespace hvtrace {
namespace {

// What follows each opcode, 32 to a line:
//   -  nothing        m  ModRM            B  ModRM and a byte   Z  ModRM and 2 or 4 bytes
//   b  a byte         z  2 or 4 bytes     v  2, 4 or 8 bytes    o  an address
//   e  3 bytes        j  a short jump     J  a long jump        c  a call
//   r  a return       R  a return and 2 bytes                   g  ModRM, and a constant if it is a test
// or what the byte is instead:
//   p  a prefix       x  unknown          V  VEX or EVEX        2  the way to the second table
constexpr std::string_view kOneByteOpcodes =
    "mmmmbzxxmmmmbzx2mmmmbzxxmmmmbzxx"
    "mmmmbzpxmmmmbzpxmmmmbzpxmmmmbzpx"
    "pppppppppppppppp----------------"
    "xxVmppppzZbB----jjjjjjjjjjjjjjjj"
    "BZxBmmmmmmmmmmmm----------x-----"
    "oooo----bz------bbbbbbbbvvvvvvvv"
    "BBRrVVBZe-xx-bxxmmmmxxx-mmmmmmmm"
    "jjjjbbbbcJxj----p-pp--gg------mm";
// After 0x0f. The opcodes 0x38 and 0x3a are followed by one more.
constexpr std::string_view kTwoByteOpcodes =
    "mmmmx-----x-xm-xmmmmmmmmmmmmmmmm"
    "mmmmxxxxmmmmmmmm------x-mxBxxxxx"
    "mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm"
    "mmmmmmmmmmmmmmmmBBBBmmm-xxxxmmmm"
    "JJJJJJJJJJJJJJJJmmmmmmmmmmmmmmmm"
    "---mBmxx---mBmmmmmmmmmmmmmBmmmmm"
    "mmBmBBBm--------mmmmmmmmmmmmmmmm"
    "mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm";
static_assert(kOneByteOpcodes.size() == 256 && kTwoByteOpcodes.size() == 256);
constexpr size_t kMaxInstructionBytes = 15;

class X86Decoder {
 public:
  explicit X86Decoder(std::string_view code) : code_(code.substr(0, kMaxInstructionBytes)) {}

  std::optional<X86Instruction> decode() {
    const uint8_t opcode = take_prefixes();
    char form = kOneByteOpcodes[opcode];
    if (form == '2') form = take_second_opcode();
    if (form == 'V') form = take_vector_opcode(opcode);
    if (!take_operands(form, opcode) || at_ > code_.size()) return std::nullopt;
    found_.bytes = at_;
    return found_;
  }

 private:
  using Flow = X86Instruction::Flow;

  // Past the end there are zeros, which decode() then refuses.
  uint8_t take() { return at_++ < code_.size() ? static_cast<uint8_t>(code_[at_ - 1]) : 0; }

  uint8_t take_prefixes() {
    uint8_t byte = take();
    for (; kOneByteOpcodes[byte] == 'p'; byte = take()) {
      narrow_ |= byte == 0x66;
      short_address_ |= byte == 0x67;
      // REX counts only as the last of them.
      wide_ = (byte & 0xf8) == 0x48;
    }
    return byte;
  }

  char take_second_opcode() {
    const uint8_t opcode = take();
    if (opcode == 0x38 || opcode == 0x3a) take();
    return kTwoByteOpcodes[opcode];
  }

  char take_vector_opcode(uint8_t first) {
    const uint8_t second = take();
    const int table = first == 0xc5 ? 1 : second & (first == 0xc4 ? 0x1f : 0x0f);
    at_ += first == 0xc5 ? 0 : first == 0xc4 ? 1 : 2;
    const uint8_t opcode = take();
    if (table == 1) return opcode == 0x77 ? '-' : kTwoByteOpcodes[opcode] == 'B' ? 'B' : 'm';
    return table == 3 ? 'B' : table == 2 || table == 5 || table == 6 ? 'm' : 'x';
  }

  // Returns the field that extends some opcodes.
  int take_mod_rm() {
    const uint8_t byte = take();
    const int mode = byte >> 6;
    const int base = mode != 3 && (byte & 7) == 4 ? take() & 7 : byte & 7;
    at_ += mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0;
    return (byte >> 3) & 7;
  }

  void take_jump(size_t bytes) {
    uint32_t distance = 0;
    for (size_t i = 0; i < bytes; ++i) distance |= uint32_t{take()} << (8 * i);
    found_.flow = Flow::kJump;
    found_.distance =
        bytes == 1 ? int64_t{static_cast<int8_t>(distance)} : int64_t{static_cast<int32_t>(distance)};
  }

  bool take_operands(char form, uint8_t opcode) {
    const size_t constant = narrow_ && !wide_ ? 2 : 4;
    const bool has_mod_rm = form == 'm' || form == 'B' || form == 'Z' || form == 'g';
    const int extension = has_mod_rm ? take_mod_rm() : 0;
    if (form == 'g' && extension < 2) form = opcode == 0xf6 ? 'b' : 'z';
    at_ += form == 'b' || form == 'B'   ? 1
           : form == 'z' || form == 'Z' ? constant
           : form == 'v'                ? (wide_ ? 8 : constant)
           : form == 'o'                ? (short_address_ ? 4 : 8)
           : form == 'c'                ? 4
           : form == 'e'                ? 3
           : form == 'R'                ? 2
                                        : 0;
    if (form == 'j' || form == 'J') take_jump(form == 'j' ? 1 : 4);
    if (form == 'r' || form == 'R') found_.flow = Flow::kReturn;
    if (form == 'c' || (opcode == 0xff && extension / 2 == 1)) found_.flow = Flow::kCall;
    if (opcode == 0xff && extension / 2 == 2) found_.flow = Flow::kComputedJump;
    // The second is AMD's XOP, and processors disagree on the length of the third.
    return form != 'x' && (opcode != 0x8f || extension == 0) &&
           (constant == 4 || (form != 'J' && form != 'c'));
  }

  std::string_view code_;
  size_t at_ = 0;
  bool narrow_ = false;
  bool wide_ = false;
  bool short_address_ = false;
  X86Instruction found_;
};

}  // namespace

std::optional<X86Instruction> decode_x86(std::string_view code) { return X86Decoder(code).decode(); }

}  // namespace hvtrace
