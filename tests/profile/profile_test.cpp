// --profile as a user gives it, with this machine's perf events and a guest's.
#include <filesystem>
#include <hvtrace/reader.hpp>
#include <sstream>

#include "integration/service_fixture.hpp"
#include "sources/kernel/elf_file.hpp"
#include "vm/fixture.hpp"

namespace hvtrace::test {
namespace {

constexpr const char* kHotCallers = "void planted::hot<int> < planted::compute < main < ";

// On a busy machine, reading the tables of other tests' programs can take seconds.
const Words kPatient{"--buffer", "32MiB", "--max-delay", "60s"};

#define NEEDS_PERF() SKIP_UNLESS(::geteuid() == 0, "sampling all CPUs needs root")

// Tests see each other's programs, so each runs a copy with a name of its own.
std::string own_name(const std::string& stem) { return stem + std::to_string(::getpid()); }

std::string copy_of_app(const TempFolder& folder, const std::string& name, const char* from = "hot-app") {
  std::filesystem::copy(built(std::string("tests/") + from), folder / name);
  return folder / name;
}

std::vector<Record> samples_of(const Trace& trace, const std::string& program,
                               const std::string& machine = "host") {
  const auto id = std::ranges::find(trace.catalog.machines(), machine, &MachineInfo::name)->id;
  std::vector<Record> samples = trace.find(machine + "/profile:sample");
  std::erase_if(samples, [&](const Record& sample) {
    const ThreadName* thread = trace.catalog.thread(id, sample.tid);
    return thread == nullptr || thread->name != program;
  });
  return samples;
}

size_t count_with(const std::vector<Record>& samples, const std::string& regex) {
  const testing::Matcher<std::string> has = ContainsRegex(regex);
  return static_cast<size_t>(std::ranges::count_if(
      samples, [&](const Record& sample) { return has.Matches(sample.texts.at("stack")); }));
}

// The program also starts, ends and is interrupted, so not every sample is in its loop.
void expect_mostly(const std::vector<Record>& samples, const std::string& regex) {
  ASSERT_THAT(samples, Not(IsEmpty()));
  EXPECT_GT(count_with(samples, regex), samples.size() / 2) << samples[samples.size() / 2].texts.at("stack");
}

class Profile : public VmTest {
 protected:
  void SetUp() override {}

  Trace record(const Words& arguments) {
    const Finished finished = run_hvtrace(Words{"record", "-o", path} + kPatient + arguments);
    EXPECT_EQ(finished.status, 0) << finished.errors;
    EXPECT_THAT(finished.errors, Not(HasSubstr("--profile")));
    Trace trace(path);
    EXPECT_EQ(trace.inconsistencies(), "");
    return trace;
  }
  // With samples alone, at a rate that a short run needs.
  Trace sample(const Words& command) {
    return record(Words{"--no-kernel", "--profile", "499", "--"} + command);
  }

  const std::string name = own_name("hot");
  const std::string app = copy_of_app(folder, name);
};

TEST_F(Profile, ARateOutOfRangeIsRefused) {
  for (const char* rate : {"0", "1001", "99Hz", "1.5", "4294967395"}) {
    const Finished finished = run_hvtrace({"record", "-o", path, "-d", "1ms", "--profile", rate});
    EXPECT_EQ(finished.status, 2) << rate;
    EXPECT_THAT(finished.errors, HasSubstr("give 1 to 1000"));
  }
}

TEST_F(Profile, NamesAHotFunctionAndItsCallersWithoutFramePointers) {
  NEEDS_PERF();
  const Trace trace = record({"--profile", "-o", folder / "t.folded", "--", app, "compute", "500"});
  const std::vector<Record> samples = samples_of(trace, name);
  expect_mostly(samples, std::string("^") + kHotCallers + ".*__libc_start_main < _start$");
  for (const Record& one : trace.find("profile:sample")) {
    ASSERT_EQ(one.numbers.at("period_ns"), 1'000'000'000 / 99);
    ASSERT_NE(one.tid, Tid{0});
    ASSERT_EQ(one.route, Route::kOrdered);
  }
  EXPECT_EQ(trace.status("host/profile").ending, Ending::kStopped);
  EXPECT_THAT(
      read_file(folder / "t.folded").value_or(""),
      ContainsRegex("host;" + name + ";_start;[^ ]*;main;planted::compute;void_planted::hot<int> [0-9]+\n"));
}

// Reading the tables of the first programs that it meets takes that thread many periods.
TEST_F(Profile, TheThreadThatNamesSamplesDoesNotNameItsOwn) {
  NEEDS_PERF();
  const Trace trace = sample({app, "compute", "500"});
  EXPECT_GT(count_with(trace.find("profile:sample"), "^.naming samples.$"), 0U);
}

TEST_F(Profile, KernelFramesComeBeforeThoseOfTheirCaller) {
  NEEDS_PERF();
  expect_mostly(samples_of(sample({app, "read", "200"}), name),
                "read_zero < .*vfs_read < .* < [_a-z]*read < planted::read_zeros < main < ");
}

TEST_F(Profile, AStrippedProgramGivesTheOffsetsOfItsFunctions) {
  NEEDS_PERF();
  NEEDS_PROGRAM("strip");
  const auto place = [&](const std::string& symbol) {
    return (std::ostringstream() << name << "\\+0x" << std::hex << ElfFile(app).offset_of_function(symbol))
        .str();
  };
  const std::string expected =
      "^" + place("_ZN7planted3hotIiEEvT_") + " < " + place("_ZN7planted7computeEl") + " < ";
  ASSERT_EQ(run({"strip", app}).status, 0);
  expect_mostly(samples_of(sample({app, "compute", "200"}), name), expected);
}

TEST_F(Profile, ProgramsThatAreGoneBeforeAnyoneLooksAreNamed) {
  NEEDS_PERF();
  const Trace trace = sample({"sh", "-c", "for i in $(seq 20); do " + app + " compute 15; done"});
  expect_mostly(samples_of(trace, name), kHotCallers);
}

TEST_F(Profile, AProcessHasTheFunctionsOfEachProgramThatItBecomes) {
  NEEDS_PERF();
  const std::string second = copy_of_app(folder, own_name("next"), "hot-app-static");
  std::vector<Record> samples = sample({app, "compute", "100", second, "read", "200"}).find("profile:sample");
  const Trace trace(path);
  const Pid pid = samples_of(trace, own_name("next")).at(0).pid;
  std::erase_if(samples, [&](const Record& one) { return one.pid != pid; });
  const auto reading = std::ranges::find_if(samples, [](const Record& one) {
    return one.texts.at("stack").find("read_zeros") != std::string::npos;
  });
  expect_mostly({samples.begin(), reading}, kHotCallers);
  expect_mostly({reading, samples.end()}, "planted::read_zeros < main < ");
}

TEST_F(Profile, ADeletedProgramInAnotherMountNamespaceIsNamed) {
  NEEDS_PERF();
  const std::string hidden = folder / "hidden";
  std::filesystem::create_directory(hidden);
  const std::string copy = hidden + "/" + name;
  Background program({"unshare", "--mount", "sh", "-c",
                      "mount -t tmpfs none " + hidden + " && cp " + app + " " + copy + " && exec " + copy +
                          " compute 60000"});
  const std::string process = "/proc/" + std::to_string(raw(program.process().pid()));
  ASSERT_TRUE(eventually([&] { return read_line(process + "/comm") == name; })) << program.output();
  ASSERT_TRUE(std::filesystem::remove(process + "/root" + copy));
  start({"--no-kernel", "--profile", "499", "--pid", process.substr(6)});
  ASSERT_TRUE(wait_for("profile:sample", 20));
  const std::vector<Record> samples = stop().find("profile:sample");
  expect_mostly(samples, kHotCallers);
  for (const Record& one : samples) ASSERT_EQ(one.pid, program.process().pid());
}

TEST_F(Profile, OnlyTheChosenCpusAreSampled) {
  NEEDS_PERF();
  SKIP_UNLESS(std::thread::hardware_concurrency() > 1, "it needs two CPUs");
  const std::string other = copy_of_app(folder, own_name("other"));
  const Trace trace =
      record({"--no-kernel", "--profile", "499", "--cpus", "1", "--", "sh", "-c",
              "taskset -c 0 " + other + " compute 100; taskset -c 1 " + app + " compute 100"});
  expect_mostly(samples_of(trace, name), kHotCallers);
  for (const Record& one : trace.find("profile:sample")) ASSERT_EQ(one.cpu, 1U);
}

TEST_F(Profile, SamplesThatFindTheirRingFullAreCountedAsLost) {
  NEEDS_PERF();
  start({"--no-kernel", "--profile", "1000", "--buffer", "64KiB"});
  recorder->process().signal(SIGSTOP);
  EXPECT_EQ(run({app, "compute", "300"}).status, 0);
  recorder->process().signal(SIGCONT);
  const Trace trace = stop();
  // The program alone ran for 300 samples, and a ring holds 7.
  EXPECT_GT(trace.status("host/profile").ledger.lost, 100U);
  EXPECT_THAT(trace.find("hvtrace:lost"), Not(IsEmpty()));
}

TEST_F(Profile, EveryReaderOfTheFileSeesTheFrames) {
  NEEDS_PERF();
  const std::string hot = "^" + std::string(kHotCallers);
  const size_t expected = count_with(sample({app, "compute", "300"}).find("profile:sample"), hot);
  ASSERT_GT(expected, 0U);
  const auto output = [](const Words& arguments) {
    const Finished finished = run_hvtrace(arguments);
    EXPECT_EQ(finished.status, 0) << finished.errors;
    return finished.output;
  };
  output({"export", path, "-o", folder / "cut.hvt", "--from", "0s"});
  output({"export", path, "-o", folder / "t.jsonl", "-o", folder / "t.pftrace", "-o", folder / "t.json"});
  output({"merge", "-o", folder / "perfetto.hvt", "--input", folder / "t.pftrace"});
  output({"merge", "-o", folder / "merged.hvt", "--input", path});
  output({"merge", "-o", folder / "imported.hvt", "--input", folder / "t.jsonl"});
  for (const char* file : {"cut.hvt", "merged.hvt", "imported.hvt", "perfetto.hvt"})
    EXPECT_EQ(count_with(Trace(folder / file).find("profile:sample"), hot), expected) << file;
  EXPECT_THAT(read_file(folder / "t.json").value_or(""), HasSubstr(kHotCallers));
  EXPECT_THAT(output({"agg", path, "count()", "--by", "stack"}), HasSubstr("planted::hot<int>"));
  EXPECT_EQ(std::ranges::count(output({"dump", path, "--format", "jsonl", "--where",
                                       "args.stack ~ \"" + std::string(kHotCallers) + "*\""}),
                               '\n'),
            expected);
  size_t read = 0;
  for (const hvtrace::Record& one : Reader(path)) {
    const auto* stack = one.find("stack");
    if (stack != nullptr && std::get<std::string_view>(stack->value).starts_with(kHotCallers)) ++read;
  }
  EXPECT_EQ(read, expected);
}

TEST_F(Profile, EachRotatedFileHasTheStacksOfItsSamples) {
  NEEDS_PERF();
  const Words options{"record", "-o", path, "--no-kernel", "--profile", "499", "--rotate", "200ms"};
  ASSERT_EQ(run_hvtrace(options + kPatient + Words{"--", app, "compute", "700"}).status, 0);
  size_t with_hot_function = 0;
  for (const std::string& file : list_folder(folder.path())) {
    if (!file.ends_with(".hvt")) continue;
    const std::vector<Record> samples = Trace(folder / file).find("profile:sample");
    EXPECT_EQ(count_with(samples, "^#"), 0U);
    if (count_with(samples, kHotCallers) > 0) ++with_hot_function;
  }
  EXPECT_GE(with_hot_function, 2U);
}

TEST_F(Profile, AGuestNamesItsOwnFunctions) {
  NEEDS_PROGRAM("qemu-system-x86_64");
  NEEDS_PROGRAM("busybox");
  const TestGuest guest(test_image(folder, {"--file", built("tests/hot-app") + "=/bin/hot-app", "--file",
                                            built("tests/hot-app-static") + "=/bin/reader"}));
  start({"--vm", guest.address("g"), "--profile", "-e", "g/sched:*"});
  EXPECT_EQ(guest.shell("hot-app compute 1000 && reader read 1000").status, 0);
  const Trace trace = stop();
  expect_mostly(samples_of(trace, "hot-app", "g"), kHotCallers);
  expect_mostly(samples_of(trace, "reader", "g"),
                "read_zero < .*vfs_read < .* < planted::read_zeros < main < ");
  for (const Record& one : trace.find("g/profile:sample")) ASSERT_NE(one.tid, Tid{0});
  EXPECT_EQ(trace.status("g/profile").ending, Ending::kStopped);
  EXPECT_EQ(guest.shell("grep -c perf_event /proc/$(pidof hvtrace-agent)/maps").output, "0\n");
}

using ProfileService = ServiceTest;

TEST_F(ProfileService, EachSessionGetsTheSamplesThatItAskedFor) {
  NEEDS_PERF();
  serve();
  const std::string name = own_name("hot");
  Background program({copy_of_app(service->folder(), name), "compute", "60000"});
  const Pid pid = program.process().pid();
  succeed({"start", "plain", "--no-kernel"});
  succeed(Words{"start", "one", "--no-kernel", "--profile", "--pid", std::to_string(raw(pid))} + kPatient);
  ASSERT_TRUE(comes_to_hold("one", "profile:sample", 10));

  const std::string other = own_name("other");
  succeed({"record", "--no-kernel", "--profile", "500", "-o", "fast.hvt", "--",
           copy_of_app(service->folder(), other), "compute", "200"});
  const std::vector<Record> fast = samples_of(open("fast.hvt"), other);
  expect_mostly(fast, kHotCallers);
  EXPECT_EQ(fast.at(0).numbers.at("period_ns"), 2'000'000);

  // The rate goes down again for the session that stays.
  EXPECT_TRUE(eventually(
      [&] { return snapshot("one").find("profile:sample").back().numbers.at("period_ns") > 2'000'000; }));
  const std::vector<Record> chosen = snapshot("one").find("profile:sample");
  expect_mostly(chosen, kHotCallers);
  for (const Record& one : chosen) ASSERT_EQ(one.pid, pid);
  const Trace plain = snapshot("plain");
  EXPECT_THAT(plain.find("profile:sample"), IsEmpty());
  EXPECT_EQ(std::ranges::count(plain.catalog.sources(), "profile", &SourceInfo::name), 0);

  succeed({"stop", "--remove", "one"});
  const std::string maps = "/proc/" + std::to_string(raw(service->program().process().pid())) + "/maps";
  EXPECT_TRUE(eventually([&] { return read_file(maps).value().find("perf_event") == std::string::npos; }));
}

TEST_F(ProfileService, ItIsForRootAlone) {
  NEEDS_PERF();
  // On Debian, the group daemon is number 1.
  serve({"--group", "daemon"});
  // The checkout may be closed to other users.
  std::filesystem::copy(built("bin/hvtrace"), path("hvtrace"));
  for (const char* groups : {"--clear-groups", "--groups=1"}) {
    const Finished refused = run({"setpriv", "--reuid=65534", "--regid=65534", groups, "env", "-C", path(""),
                                  "./hvtrace", "start", "mine", "--profile"},
                                 service->environment());
    EXPECT_NE(refused.status, 0);
    EXPECT_THAT(refused.errors, HasSubstr("--profile from root alone"));
  }
}

}  // namespace
}  // namespace hvtrace::test
