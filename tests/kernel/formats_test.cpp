// What other kernels and processors do differently, from formats and pages in their style.
#include <sched.h>

#include <filesystem>
#include <latch>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "kernel/collecting.hpp"
#include "kernel/pages.hpp"
#include "sources/kernel/tracepoint_reader.hpp"

namespace hvtrace::test {
namespace {

std::string field_line(const std::string& declaration, int offset, int size) {
  return "\tfield:" + declaration + ";\toffset:" + std::to_string(offset) +
         ";\tsize:" + std::to_string(size) + ";\tsigned:0;\n";
}

// With the further common field of RHEL 9.3 and 6.1-rt, after which the event's own start at 12.
std::string lazy_format(const std::string& name, int type, const std::string& fields,
                        const std::string& printed = R"("")", int pid_offset = 4) {
  return "name: " + name + "\nID: " + std::to_string(type) + "\nformat:\n" +
         field_line("unsigned short common_type", 0, 2) + field_line("unsigned char common_flags", 2, 1) +
         field_line("int common_pid", pid_offset, 4) +
         field_line("unsigned char common_preempt_lazy_count", 8, 1) + "\n" + fields +
         "\nprint fmt: " + printed + "\n";
}

std::string lazy_entry(uint16_t type, int32_t tid, uint32_t first_field, const std::string& rest = "") {
  return item_of(1, packed(type, uint16_t{0}, tid, uint32_t{0}, first_field) + rest);
}

// A reader on a folder that stands for an instance with one CPU.
class OtherKernel : public Collecting {
 protected:
  static constexpr uint16_t kEvent = 7;
  static constexpr uint16_t kStack = 4;

  void prepare(const std::string& items, const TracepointReader::Use& use) {
    std::filesystem::create_directories(folder / "per_cpu/cpu0");
    ASSERT_TRUE(write_file(folder / "per_cpu/cpu0/trace_pipe_raw", page_of(1000, items)));
    reader.open(TraceBuffers(folder.path()), {0});
    reader.announce();
    reader.use(std::make_shared<Tracepoint>("a", lazy_format("b", kEvent, field_line("u32 n", 12, 4))), use);
    const std::string stack = field_line("int size", 12, 4) + field_line("unsigned long caller[8]", 16, 64);
    reader.name_stacks(StackLayout(Tracepoint("ftrace", lazy_format("kernel_stack", kStack, stack))),
                       StackNames("1000 T inner\n1100 T outer\n1200 T last\n"));
    reader.expect_stacks(Ticks{0});
  }
  void read_all() {
    reader.drain(as_ticks(Nanos{1s}));
    reader.finish();
  }

  const Reporter report = [this](const wire::Report& one) { take(one); };
  TracepointReader reader{{LocalSourceId{99}, "kernel", SourceRole::kKernel}, report};
};

TEST_F(OtherKernel, FieldsAndStacksAreWhereTheFormatSays) {
  prepare(lazy_entry(kEvent, 42, 5) + lazy_entry(kStack, 42, 2, packed(0x1010UL, 0x1110UL, 0x1210UL)),
          {.recorded = true, .stack = true});
  read_all();
  ASSERT_EQ(trace.records.size(), 1U);
  EXPECT_EQ(trace.records[0].numbers.at("n"), 5);
  EXPECT_EQ(trace.records[0].texts.at("stack"), "inner < outer");
  EXPECT_THAT(warnings, IsEmpty());
  EXPECT_THROW(Tracepoint("a", lazy_format("b", kEvent, "", R"("")", 12)), Error);
}

TEST_F(OtherKernel, StacksThatGoToTheGlobalBufferAreAWarning) {
  prepare(lazy_entry(kEvent, 42, 5) + lazy_entry(kEvent, 42, 6), {.recorded = true, .stack = true});
  read_all();
  EXPECT_THAT(numbers("a:b", "n", Tid{42}), ElementsAre(5, 6));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("this kernel writes them to its global buffer")));
}

TEST_F(OtherKernel, VcpusThatAreTooManyForAFilterAreChosenByTheReader) {
  prepare(
      lazy_entry(kEvent, 5'000'000, 1) + lazy_entry(kEvent, 5'000'001, 2) + lazy_entry(kEvent, 5'000'600, 3),
      {.recorded = true, .for_our_vms = true});
  std::vector<Tid> ours;
  for (int32_t tid = 5'000'600; tid >= 5'000'000; tid -= 2) ours.push_back(Tid{tid});
  reader.limit_vcpus(ours);
  reader.allow_pages(true);
  read_all();
  ASSERT_EQ(trace.records.size(), 2U);
  EXPECT_EQ(trace.records[0].numbers.at("n"), 1);
  EXPECT_EQ(trace.records[1].numbers.at("n"), 3);
}

TEST(ExitReasons, ComeFromTheKernelsTablesWhateverTheFlags) {
  const Tracepoint exits(
      "kvm", lazy_format(
                 "kvm_exit", 9, field_line("u32 exit_reason", 12, 4) + field_line("u32 isa", 16, 4),
                 R"("%s%s", (REC->isa == 1) ? __print_symbolic(REC->exit_reason & 0xffff, { 12, "HLT" }, )"
                 R"({ 77, "TDCALL" }, { 200, "LATER" }) : __print_symbolic(REC->exit_reason, )"
                 R"({ 0x040 + 14, "PF excp" }, { 0x078, "hlt" }, { 0x0a6, "idle-halt" }, )"
                 R"({ 200, "later" }, { -1ull, "invalid_guest_state" }), (REC->isa == 1) ? )"
                 R"(__print_flags(REC->exit_reason & ~0xffff, " ", { 0x80000000, "FAILED_VMENTRY" }) : "")"));
  const Field intel{"exit_reason", FieldType::kUint, exits.exit_reasons(KvmVendor::kIntel)};
  EXPECT_EQ(intel.symbol_for(77), "TDCALL");
  EXPECT_EQ(intel.symbol_for(12 | 1U << 26), "HLT");
  EXPECT_EQ(intel.symbol_for(0xa6), std::nullopt);
  const Field amd{"exit_reason", FieldType::kUint, exits.exit_reasons(KvmVendor::kAmd)};
  EXPECT_EQ(amd.symbol_for(0xa6), "idle-halt");
  EXPECT_EQ(amd.symbol_for(0x4e), "PF excp");
  EXPECT_EQ(amd.symbol_for(UINT32_MAX), "invalid_guest_state");
#if defined(__x86_64__)
  // The build's headers fill the gaps.
  EXPECT_EQ(intel.symbol_for(33 | 1U << 31), "INVALID_STATE");
  EXPECT_EQ(amd.symbol_for(0x400), "npf");
#endif
  EXPECT_THAT(exits.schema().fields[0].symbol_for(200), testing::AnyOf("LATER", "later"));
}

// As from Linux 6.14 to about 6.18.
class RenamesWithNoPid : public testing::Test {
 protected:
  void rename(Ticks when, Tid running, std::string_view before, std::string_view after) {
    const std::array<Value, 2> values{before, after};
    table.learn(event.schema(), values, when, running);
  }
  std::string name_of(Tid tid) {
    for (const ThreadName& thread : table.take_news()) names[thread.tid] = thread.name;
    return names[tid];
  }

  const Tracepoint event{
      "task", lazy_format("task_rename", 3,
                          field_line("char oldcomm[16]", 12, 16) + field_line("char newcomm[16]", 28, 16))};
  ThreadTable table;
  std::map<Tid, std::string> names;
};

TEST_F(RenamesWithNoPid, AThreadMayRenameAnotherOrItself) {
  const std::string own = read_line("/proc/thread-self/comm");
  Tid other{};
  std::latch started(1);
  std::latch done(1);
  std::jthread thread([&] {
    other = this_tid();
    started.count_down();
    done.wait();
  });
  started.wait();
  table.created(as_ticks(continuous_now()), other, this_tid(), CLONE_THREAD, own);
  ::pthread_setname_np(thread.native_handle(), "worker");
  rename(as_ticks(continuous_now()), this_tid(), own, "worker");
  EXPECT_EQ(name_of(other), "worker");
  EXPECT_EQ(name_of(this_tid()), own);

  ::pthread_setname_np(thread.native_handle(), "idler");
  rename(as_ticks(continuous_now()), other, "worker", "idler");
  EXPECT_EQ(name_of(other), "idler");
  done.count_down();
}

TEST_F(RenamesWithNoPid, AThreadThatHasEndedIsRenamedUnlessItMayHaveMeantAnother) {
  constexpr Tid kProgram{5'000'001};  // Above any real pid.
  constexpr Tid kThread{5'000'002};
  table.created(Ticks{1}, kProgram, this_tid(), 0, "sh");
  rename(Ticks{2}, kProgram, "sh", "server");
  EXPECT_EQ(name_of(kProgram), "server");
  table.created(Ticks{3}, kThread, kProgram, CLONE_THREAD, "server");
  rename(Ticks{4}, kProgram, "server", "worker");
  EXPECT_EQ(name_of(kProgram), "server");
  rename(Ticks{5}, kThread, "server", "helper");
  EXPECT_EQ(name_of(kThread), "helper");
}

}  // namespace
}  // namespace hvtrace::test
