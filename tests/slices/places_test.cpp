// Finding the places of probes in real files.
#include <gmock/gmock.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "sources/kernel/return_sites.hpp"
#include "sources/kernel/static_probes.hpp"
#include "sources/kernel/x86_code.hpp"
#include "support/needs.hpp"

namespace hvtrace::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

TEST(ProbePlaces, OperandsBecomeTheKernelsFetches) {
  std::string all;
  for (const std::string_view operands :
       {"8@%rbx -4@%r13d 1@%sil 1@%al 1@%ah -4@-136(%rbp) 2@(%r12) -4@$-5 8@(%rax,%rdx,8) 8f@%xmm0",
        "-4@8+Stats(%rip) -4@w3 8@[sp, 24] 4@[x0] -4@7 8@[x1, x2]"}) {
    for (const ProbeOperand& operand : parse_operands(operands)) {
      all += operand.fetch + operand.variable + ":" + operand.type() + " ";
      EXPECT_EQ(operand.from_variable, operand.variable.empty() ? 0 : 8);
    }
  }
  EXPECT_EQ(all,
            "%bx:u64 %r13:s32 %si:u8 %ax:u8 :u8 -136(%bp):s32 +0(%r12):u16 \\-5:s32 :u64 :u64 "
            "Stats:s32 %x3:s32 +24(%sp):u64 +0(%x0):u32 \\7:s32 :u64 ");
}

TEST(ProbePlaces, ListShowsAFilesProbes) {
  const std::string app = built("tests/probed-app");
  const Finished all = run_hvtrace({"list", "usdt:" + app});
  EXPECT_THAT(all.output, HasSubstr("usdt:" + app + ":app:query__start arg0:u64 arg1:s32\n"));
  EXPECT_THAT(all.output, ContainsRegex(":app:query__done arg0:s32 \\([2-9] sites\\)\n"));
  EXPECT_EQ(run_hvtrace({"list", app}).output, all.output);
  EXPECT_EQ(split(run_hvtrace({"list", app + ":job*"}).output, "\n").size(), 2U);
  EXPECT_THAT(run_hvtrace({"list", "/bin/sh"}).errors, HasSubstr("has no static probes"));

  const TempFolder folder;
  ASSERT_TRUE(write_file(folder / "cut", read_file(app).value_or("").substr(0, 5000)));
  for (const std::string& file : {folder / "cut", folder.path(), std::string("/dev/zero"), folder / "none"}) {
    const Finished refused = run_hvtrace({"list", file});
    EXPECT_EQ(refused.status, 1) << file;
    EXPECT_THAT(refused.errors, ContainsRegex("is not a whole 64-bit program|No such file"));
  }
}

TEST(ProbePlaces, PostgresHasSemaphoresAndVariables) {
  const std::string postgres = "/usr/lib/postgresql/15/bin/postgres";
  NEEDS(::access(postgres.c_str(), R_OK) == 0, "PostgreSQL 15 is not installed");
  const auto place = [&](const std::string& probe) {
    return places_of_static_probe(parse_probe("usdt:" + postgres + ":" + probe)).sites.front();
  };
  EXPECT_THAT(place("postgresql:query__start sql=arg0:string"),
              ContainsRegex(":0x[0-9a-f]+\\(0x[0-9a-f]+\\) sql=\\+0\\(.*\\):string$"));
  EXPECT_THAT(place("checkpoint__done buffers=arg1"), ContainsRegex(" buffers=@\\+0x[0-9a-f]+:s32$"));
}

TEST(ProbePlaces, ASemaphoreThatTheKernelWouldMissIsAWarning) {
  NEEDS_PROGRAM("ld.lld");
  const TempFolder folder;
  ASSERT_TRUE(write_file(folder / "a.c",
                         "#define _SDT_HAS_SEMAPHORES 1\n#include <sys/sdt.h>\n"
                         "__attribute__((section(\".probes\"))) short a_b_semaphore;\n"
                         "int main() { STAP_PROBE(a, b); }\n"));
  for (const bool separate : {false, true}) {
    const char* layout = separate ? "-Wl,-z,separate-loadable-segments" : "-Wl,-z,noseparate-code";
    ASSERT_EQ(run({"cc", "-fuse-ld=lld", layout, "-o", folder / "a", folder / "a.c"}).status, 0);
    EXPECT_EQ(places_of_static_probe(parse_probe("usdt:" + folder / "a" + ":b")).warning.empty(), separate);
  }
}

#if defined(__x86_64__)
// A wrong length would put a probe inside an instruction. The C library has every kind, AVX-512 included.
TEST(ProbePlaces, InstructionsHaveTheLengthsThatObjdumpGives) {
  NEEDS_PROGRAM("objdump");
  const Finished listing = run({"objdump", "-d", "-j", ".text", "--insn-width=15", "--no-addresses",
                                "/lib/x86_64-linux-gnu/libc.so.6"});
  size_t checked = 0;
  for (const std::string_view line : split(listing.output, "\n")) {
    const std::vector<std::string_view> columns = split(line, "\t");
    // objdump joins a wait to the instruction after it.
    if (columns.size() != 2 || columns[0].starts_with("9b")) continue;
    std::string bytes;
    for (const std::string_view digits : split(columns[0], " "))
      bytes += static_cast<char>(parse_integer<uint8_t>(digits, 16).value_or(0));
    const std::optional<X86Instruction> instruction = decode_x86(bytes + "\x90\x90\x90\x90");
    // A call for thread-local storage is padded with prefixes.
    if (!instruction && bytes.starts_with("\x66\x66")) continue;
    ASSERT_TRUE(instruction && instruction->bytes == bytes.size()) << line;
    ASSERT_EQ(instruction->flow == X86Instruction::Flow::kReturn,
              columns[1].starts_with("ret") || columns[1].starts_with("repz ret"))
        << line;
    ++checked;
  }
  EXPECT_GT(checked, 100'000U);
}

TEST(ProbePlaces, ReturnsAreProbedWhereAnExceptionMayPass) {
  const ElfFile app(built("tests/probed-app"));
  const std::string bytes = read_file(built("tests/probed-app")).value_or("");
  const ReturnSites returns = find_return_sites(app, "descend");
  ASSERT_FALSE(returns.offsets.empty()) << returns.risk;
  for (const uint64_t offset : returns.offsets) EXPECT_EQ(bytes.at(offset), '\xc3');
  EXPECT_THAT(find_return_sites(app, "hand_over").risk, HasSubstr("jump to another function"));
}
#endif

}  // namespace
}  // namespace hvtrace::test
