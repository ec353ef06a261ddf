// Guests with other kernels than the usual one, and other machines under them. Each test boots one.
#include <algorithm>
#include <filesystem>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "kernels/emulated_cpu.hpp"
#include "sources/kernel/arm64_code.hpp"
#include "vm/fixture.hpp"

namespace hvtrace::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;

constexpr const char* kUsualKernel = "linux-image-cloud-amd64";

// Each record's value of a field, or of `missed_end`. A begin has a + before it, and an end a -.
Words values_of(const std::vector<Record>& records, const std::string& field) {
  Words values;
  for (const Record& record : records) {
    std::string text = record.kind == EventKind::kBegin ? "+" : record.kind == EventKind::kEnd ? "-" : "";
    for (const std::string& key : {field, std::string("missed_end")}) {
      if (record.texts.contains(key)) {
        text += record.texts.at(key);
      } else if (record.numbers.contains(key)) {
        text += std::to_string(record.numbers.at(key));
      }
    }
    values.push_back(text);
  }
  return values;
}

// The guest's records that match, of the threads that have this name.
std::vector<Record> records_by(const Trace& trace, const std::string& thread_name,
                               const std::string& pattern) {
  const auto machine = std::ranges::find(trace.catalog.machines(), "g", &MachineInfo::name)->id;
  std::vector<Record> records = trace.find("g/" + pattern);
  std::erase_if(records, [&](const Record& record) {
    const ThreadName* thread = trace.catalog.thread(machine, record.tid);
    return thread == nullptr || thread->name != thread_name;
  });
  return records;
}

// Of the stacks that have `function`, most match. In the others it was interrupted, or had another caller.
void expect_stacks(const std::vector<Record>& records, const std::string& function,
                   const std::string& regex) {
  Words stacks = values_of(records, "stack");
  ASSERT_THAT(stacks, Contains(HasSubstr(function)));
  std::erase_if(stacks, testing::Matches(Not(HasSubstr(function))));
  const auto matching = std::ranges::count_if(stacks, testing::Matches(ContainsRegex(regex)));
  EXPECT_GT(matching, std::ssize(stacks) / 2) << regex << " in, for example, " << stacks[stacks.size() / 2];
}

// A program waits only a second for its collector, so on a busy machine its first records are not made.
constexpr const char* kTicking = "traced-app steady 500";
void expect_ticks(const Trace& trace) {
  const std::vector<Record> ticks = trace.find("g/app:tick");
  ASSERT_FALSE(ticks.empty());
  for (int64_t number = 500 - std::ssize(ticks); const Record& tick : ticks)
    ASSERT_EQ(tick.numbers.at("i"), number++);
  EXPECT_EQ(records_by(trace, "traced-app", "app:tick").size(), ticks.size());
}

// As arguments for build-guest. HVTRACE_ARM64_GUEST names a folder that `.ci/arm64 guest` has filled already.
Words arm64_programs() {
  const char* given = std::getenv("HVTRACE_ARM64_GUEST");
  if (given == nullptr) {
    const Finished made = run_and_capture({.command = {in_checkout(".ci/arm64"), "guest"}}, 1500s);
    if (made.status != 0) throw Error("cannot build for arm64: " + made.output + made.errors);
  }
  const std::string root = given != nullptr ? given : in_checkout("build-arm64/guest");
  Words files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    const std::string from = entry.path();
    if (entry.is_regular_file()) files = files + Words{"--file", from + "=" + from.substr(root.size())};
  }
  return files;
}

Words x86_programs() {
  return {"--file", built("bin/hvtrace-agent") + "=/bin/hvtrace-agent",
          "--file", built("tests/traced-app-static") + "=/bin/traced-app",
          "--file", built("tests/probed-app") + "=/bin/probed-app",
          "--file", built("tests/hot-app") + "=/bin/hot-app"};
}

class Kernels : public VmTest {
 protected:
  void boot(const std::string& kernel, QemuOptions options = {}, const Words& more = {}) {
    options.memory_mib = 512;
    if (!options.arm64) options.extra = options.extra + cpu_for_any_kernel();
    const Words parts{"--kernel", kernel, "--file", guest_script("shell") + "=/services/shell"};
    guest.emplace(
        GuestImage(folder.path(), parts + (options.arm64 ? arm64_programs() : x86_programs()) + more),
        options);
  }
  void boot_with_many_cpus_and_few_descriptors() {
    boot(kUsualKernel, {.kernel_arguments = "agent=none maxcpus=1", .extra = {"-smp", "2,maxcpus=255"}});
    EXPECT_EQ(in_guest("cat /sys/devices/system/cpu/possible"), "0-254\n");
    guest->start_agent("sh -c 'ulimit -Sn 1024 && ulimit -Hn 1024 && exec hvtrace-agent'");
  }
  std::string in_guest(const std::string& line) const {
    const Finished finished = guest->shell(line, 300s);
    EXPECT_EQ(finished.status, 0) << line << ": " << finished.output << guest->qemu.console();
    return finished.output;
  }
  void expect_release(const std::string& regex) const {
    EXPECT_THAT(in_guest("uname -rm"), ContainsRegex(regex));
  }

  // Records the guest while it runs `line`. Nothing may be lost or malformed, or be left behind in the guest.
  Trace record(const Words& options, const std::string& line, const std::string& warning = "") {
    start(Words{"--vm", guest->address("g"), "--max-delay", "60s"} + options);
    // A recording begins without a guest that is very slow. The agent turns its buffers on last.
    in_guest(
        "on() { cat /sys/kernel/tracing/instances/*/tracing_on | sort -u; }; "
        "while grep -q tracefs /proc/filesystems && [ \"$(on)\" != 1 ]; do sleep 1; done");
    in_guest(line);
    Trace trace = stop();
    const std::string output = recorder->output();
    Words warnings;
    for (const std::string_view one : split(output, "\n")) {
      if (one.find("warning: g: ") != one.npos && one.find("joins when it can") == one.npos)
        warnings.emplace_back(one);
    }
    EXPECT_EQ(warnings.size(), warning.empty() ? 0U : 1U) << output;
    EXPECT_THAT(warnings, Each(HasSubstr(warning)));
    for (const SourceInfo& source : trace.catalog.sources()) {
      if (trace.catalog.machine(source.machine).name != "g") continue;
      const Ledger& ledger = trace.catalog.status(source.id).ledger;
      EXPECT_EQ(ledger.malformed, 0U) << source.name;
      EXPECT_EQ(ledger.lost, 0U) << source.name;
    }
    // The host does not wait for a slow agent to clean up.
    in_guest(
        "left() { cat /sys/kernel/tracing/?probe_events; ls /sys/kernel/tracing/instances; }; "
        "while [ -n \"$(left 2>/dev/null)\" ]; do sleep 1; done");
    return trace;
  }

  void check_default_events_and_stacks() {
    const Trace trace = record({"-e", "g/default", "--stack", "g/sched:sched_switch"},
                               kTicking + std::string(" && probed-app queries 20"));
    expect_ticks(trace);
    EXPECT_THAT(values_of(records_by(trace, "probed-app", "sched:sched_process_exec"), "filename"),
                Contains("/bin/probed-app").Times(1));
    EXPECT_THAT(values_of(trace.find("g/irq:softirq_entry"), "vec"), Contains("TIMER"));
    EXPECT_THAT(values_of(trace.find("g/sched:sched_waking"), "context"), Contains("thread"));
    std::vector<Record> sleeps = records_by(trace, "probed-app", "sched:sched_switch");
    for (const Record& one : sleeps) ASSERT_EQ(one.numbers.at("prev_pid"), raw(one.tid));
    std::erase_if(sleeps, [](const Record& one) { return one.texts.at("prev_state") != "S"; });
    expect_stacks(sleeps, "do_nanosleep", "^__schedule < schedule < do_nanosleep < .*sys_clock_nanosleep < ");
  }

  Trace check_all_events() {
    Trace trace = record({"-e", "g/*", "--buffer", "64MiB"}, "probed-app calls 3");
    EXPECT_THAT(values_of(records_by(trace, "probed-app", "syscalls:sys_enter_readahead"), "count"),
                ElementsAre("0", "1", "2"));
    EXPECT_THAT(values_of(records_by(trace, "probed-app", "syscalls:sys_exit_readahead"), "ret"),
                ElementsAre("-9", "-9", "-9"));
    const Words calls = values_of(records_by(trace, "probed-app", "raw_syscalls:sys_enter"), "id");
    EXPECT_THAT(calls, AllOf(Contains("readahead").Times(3), Contains("exit_group").Times(1)));
    EXPECT_EQ(records_by(trace, "hvtrace-agent", "raw_syscalls:*").size(), 0U);
    std::set<std::string> names;
    for (const Record& one : trace.records) names.insert(one.name);
    EXPECT_THAT(names,
                testing::IsSupersetOf({"kmem:kmalloc", "timer:hrtimer_start", "signal:signal_generate"}));
    EXPECT_GT(names.size(), 60U);
    return trace;
  }

  void check_probes_and_slices() {
    const Trace trace =
        record({"-e", "g/sched:sched_process_exit", "--stack", "g/probe:open", "--probe",
                "g/open=kprobe:do_sys_openat2 path=+0($arg2):ustring", "--probe",
                "g/result=uretprobe:/bin/hot-app:main status=$retval:s32", "--probe",
                "g/usdt:/bin/probed-app:kinds small=arg0 constant=arg2 text=arg3:string far=+8(arg4):s32",
                "--slice", "g/query=usdt:/bin/probed-app:query__start..query__done sql=arg0:string",
                "--slice", "g/descend=uprobe:/bin/probed-app:descend depth=$arg1:s32 result=$retval:s32",
                "--slice", "g/sleep=kprobe:hrtimer_nanosleep ns=$arg1:s64 result=$retval:s64", "--slice",
                "g/call=syscall:readahead"},
               "cat /proc/uptime && ! hot-app && probed-app kinds 3 && probed-app queries 3 && probed-app "
               "recurse 2 && "
               "probed-app throw 1 && probed-app calls 1");
    const std::vector<Record> opens = records_by(trace, "cat", "probe:open");
    EXPECT_THAT(values_of(opens, "path"), Contains("/proc/uptime"));
    EXPECT_THAT(values_of(opens, "stack"), Each(ContainsRegex("^do_sys_openat2 < .*syscall")));
    EXPECT_THAT(values_of(trace.find("g/probe:result"), "status"), ElementsAre("2"));
    for (const auto& [field, value] : std::map<std::string, std::string>{
             {"small", "-3"}, {"constant", "-5"}, {"text", "kinds"}, {"far", "-77"}})
      EXPECT_THAT(values_of(trace.find("g/probe:kinds"), field), ElementsAre(value));

    EXPECT_THAT(values_of(trace.find("g/slice:query"), "sql"),
                ElementsAre("+SELECT 0", "-", "+SELECT 1", "-", "+SELECT 2", "-thread exited"));
    // The exception has passed the function, which the kernel's return probe would not have let it.
    const std::vector<Record> calls = trace.find("g/slice:descend");
    EXPECT_THAT(values_of(calls, "depth"),
                ElementsAre("+2", "+1", "+0", "-", "-", "-", "+0", "-unwound", "+0", "-"));
    EXPECT_THAT(values_of(calls, "result"),
                ElementsAre("+", "+", "+", "-0", "-1", "-2", "+", "-unwound", "+", "-0"));
    const std::vector<Record> sleeps = records_by(trace, "probed-app", "slice:sleep");
    EXPECT_THAT(values_of(sleeps, "ns"), ElementsAre("+2000000", "-", "+2000000", "-", "+2000000", "-"));
    EXPECT_THAT(values_of(sleeps, "result"), ElementsAre("+", "-0", "+", "-0", "+", "-0"));
    EXPECT_THAT(values_of(trace.find("g/slice:call"), "call"), ElementsAre("+readahead", "-"));
  }

  void check_profile() {
    const Trace trace = record({"-e", "g/sched:sched_process_exit", "--profile", "--buffer", "32MiB"},
                               "cp /bin/hot-app /bin/reader && hot-app compute 3000 && reader read 3000");
    expect_stacks(records_by(trace, "hot-app", "profile:sample"), "planted::hot",
                  "^void planted::hot<int> < planted::compute < main < ");
    expect_stacks(records_by(trace, "reader", "profile:sample"), "vfs_read",
                  "vfs_read < .*sys_read < .* < planted::read_zeros < main < ");
    EXPECT_EQ(trace.status("g/profile").ending, Ending::kStopped);
  }

  void check_agent_memory() const {
    const std::string in_agent = "cd /proc/$(pidof hvtrace-agent) && ";
    EXPECT_EQ(in_guest(in_agent + "cat oom_score_adj"), "-1000\n");
    for (const std::string mapping : {"/bin/hvtrace-agent", "stack"}) {
      EXPECT_THAT(in_guest(in_agent + "grep -A 40 '" + mapping + "' smaps | grep -m 1 VmFlags"),
                  HasSubstr(" lo"))
          << mapping;
    }
  }

  // Returns the trace of all events.
  Trace check_everything() {
    check_default_events_and_stacks();
    check_probes_and_slices();
    check_profile();
    check_agent_memory();
    return check_all_events();
  }

  std::optional<TestGuest> guest;
};

TEST_F(Kernels, Linux5_10) {
  boot("linux-image-cloud-amd64/bullseye");
  expect_release("^5\\.10\\.");
  check_everything();
}

TEST_F(Kernels, Linux6_1) {
  boot(kUsualKernel);
  expect_release("^6\\.1\\.");
  check_everything();

  const Trace trace = record({"-e", "g/syscalls:sys_enter_readahead", "--buffer", "1GiB"},
                             "probed-app calls 2", "the kernel's buffers have 128");
  EXPECT_EQ(trace.find("g/syscalls:*").size(), 2U);
}

TEST_F(Kernels, Linux6_1Realtime) {
  boot("linux-image-rt-amd64");
  expect_release("^6\\.1\\..*-rt-");
  check_everything();
  in_guest("grep -q 'preempt_lazy_count;.offset:8' /sys/kernel/tracing/events/ftrace/kernel_stack/format");
}

TEST_F(Kernels, Linux6_12) {
  boot("linux-image-cloud-amd64/bookworm-backports");
  expect_release("^6\\.12\\.");
  check_everything();
}

TEST_F(Kernels, NewestInSid) {
  boot("linux-image-cloud-amd64/sid", {}, {"--module", "kvm"});
  expect_release("^([7-9]|[1-9][0-9])\\.");
  const Trace trace = check_everything();

  // Debian 12's headers have neither of these.
  const auto& schemas = trace.catalog.schemas();
  const auto exits = std::ranges::find(schemas, "kvm_exit", &Schema::name);
  ASSERT_NE(exits, schemas.end());
  const Field& reason = exits->fields.at(exits->find("exit_reason").value());
  EXPECT_TRUE(reason.symbol_for(166) == "idle-halt" || reason.symbol_for(77) == "TDCALL");
}

TEST_F(Kernels, Arm64) {
  NEEDS_PROGRAM("qemu-system-aarch64");
  NEEDS_PROGRAM("aarch64-linux-gnu-g++");
  boot("linux-image-cloud-arm64:arm64", {.accelerator = Accelerator::kEmulation, .arm64 = true});
  expect_release(" aarch64");
  check_everything();
}

TEST_F(Kernels, With255PossibleCpusAnd1024Descriptors) {
  boot_with_many_cpus_and_few_descriptors();
  check_everything();
}

TEST_F(Kernels, ACpuThatComesOnlineIsRecordedEachTime) {
  boot_with_many_cpus_and_few_descriptors();
  // Emulated, two CPUs can crash while tracepoints are being disabled, so the second is gone by the end.
  const auto visit = [](const std::string& program) {
    return "echo 1 >/sys/devices/system/cpu/cpu1/online && taskset 2 sh -c 'probed-app calls 2 && " +
           program + " compute 2000' && echo 0 >/sys/devices/system/cpu/cpu1/online";
  };
  const Trace trace =
      record({"-e", "g/syscalls:sys_enter_readahead", "--profile", "--buffer", "32MiB"},
             visit("hot-app") + " && sleep 3 && ln -s hot-app /bin/again && " + visit("again"));
  const std::vector<Record> calls = trace.find("g/syscalls:*");
  EXPECT_THAT(values_of(calls, "count"), ElementsAre("0", "1", "0", "1"));
  EXPECT_THAT(calls, Each(testing::Field(&Record::cpu, 1U)));
  EXPECT_EQ(trace.status("g/kernel").ledger.late, 0U);
  for (const char* program : {"hot-app", "again"})
    expect_stacks(records_by(trace, program, "profile:sample"), "planted::hot", "planted::compute < main < ");
}

// A suspend takes all CPUs but the first away, and they are back before the agent runs again.
TEST_F(Kernels, EveryCpuIsSampledAgainAfterASuspend) {
  boot("linux-image-amd64", {.cpus = 2});
  start({"--vm", guest->address("g"), "-e", "!*", "--profile", "--buffer", "32MiB"});
  ASSERT_TRUE(wait_for("g/profile:sample")) << recorder->output();
  guest->suspend_for(2s);
  ASSERT_TRUE(wait_for("g/hvtrace:clock_break"));
  in_guest("taskset 2 hot-app compute 3000");
  const std::vector<Record> samples = records_by(stop(), "hot-app", "profile:sample");
  EXPECT_THAT(samples, Each(testing::Field(&Record::cpu, 1U)));
  expect_stacks(samples, "planted::hot", "planted::compute < main < ");
}

// As with Firecracker's guest kernels, there is no tracefs to mount.
TEST_F(Kernels, WithNoFtraceProgramsAreStillRecorded) {
  boot(kUsualKernel, {.kernel_arguments = "initcall_blacklist=tracefs_init,tracer_init_tracefs"});
  const Trace trace =
      record({"-e", "g/default"}, kTicking, "recording without kernel events: this kernel has no ftrace");
  expect_ticks(trace);
  const Finished refused =
      run_hvtrace({"record", "-o", path, "-d", "1s", "--vm", guest->address("g"), "-e", "g/sched:*"});
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.errors, ContainsRegex("cannot record '.*sched:\\*': this kernel has no ftrace"));
}

// A return that is missed leaves a slice open, and a false one ends it early.
TEST(Arm64Code, InstructionsGoWhereObjdumpSays) {
  NEEDS_PROGRAM("aarch64-linux-gnu-objdump");
  using Flow = Instruction::Flow;
  const std::map<std::string_view, Flow> flows{
      {"b", Flow::kJump},   {"cbz", Flow::kJump},        {"cbnz", Flow::kJump},
      {"tbz", Flow::kJump}, {"tbnz", Flow::kJump},       {"bl", Flow::kCall},
      {"blr", Flow::kCall}, {"br", Flow::kComputedJump}, {"ret", Flow::kReturn}};
  const Finished listing =
      run({"aarch64-linux-gnu-objdump", "-d", "-j", ".text", "/usr/aarch64-linux-gnu/lib/libc.so.6"});
  size_t checked = 0;
  for (const std::string_view line : split(listing.output, "\n")) {
    // As in "27404:  54000061  b.ne  27410 <abort+0x10>".
    const std::vector<std::string_view> words = split(line.substr(0, line.find('<')), " \t:");
    const auto word = words.size() > 2 ? parse_integer<uint32_t>(words[1], 16) : std::nullopt;
    if (!word) continue;
    const std::optional<Instruction> instruction = decode_arm64({reinterpret_cast<const char*>(&*word), 4});
    const auto flow = flows.find(words[2].substr(0, words[2].find('.')));
    ASSERT_TRUE(instruction && instruction->flow == (flow != flows.end() ? flow->second : Flow::kOnward))
        << line;
    if (instruction->flow == Flow::kJump) {
      ASSERT_EQ(parse_integer<int64_t>(words[0], 16).value() + 4 + instruction->distance,
                parse_integer<int64_t>(words.back(), 16))
          << line;
    }
    ++checked;
  }
  EXPECT_GT(checked, 100'000U);
}

}  // namespace
}  // namespace hvtrace::test
