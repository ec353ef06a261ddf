// What Perfetto, CTF's readers and people get from an export.
#include <regex>
#include <set>

#include "base/text.hpp"
#include "formats/fixture.hpp"
#include "formats/samples.hpp"

namespace hvtrace::test {
namespace {

using Viewers = Formats;

TEST_F(Viewers, PerfettoDrawsTheKernelsWork) {
  NEEDS_PERFETTO();
  import_text(kKernelsWork);
  output("hvtrace export t.hvt -o a.pftrace");
  EXPECT_EQ(ask("a.pftrace"), "");
  EXPECT_EQ(ask("a.pftrace",
                "select s.name, s.dur / 1000000, s.depth, ifnull(h.tid, k.name) from slice s join track k on "
                "k.id = s.track_id "
                "left join thread_track t on t.id = k.id left join thread h using (utid) order by s.ts"),
            "sys_read\t14\t0\t71\n"
            "mm_vmscan_memcg_reclaim\t2\t1\t71\n"
            "read 4.00 KiB\t5\t0\twork of disk 254,0\n"
            "flush_things\t6\t0\t30\n"
            "hrtimer tick_sched_timer\t1\t0\ttimers of CPU 0\n");
  EXPECT_EQ(ask("a.pftrace", "select ts from thread_state where irq_context = 1"), "1011000000\n");
  EXPECT_EQ(ask("a.pftrace", "select end_ts from thread where tid = 71"), "1016000000\n");
}

TEST_F(Viewers, PerfettoShowsWhyTheSlowestWereSlow) {
  NEEDS_PERFETTO();
  import_text(kKernelsWork, "--slice 'reading=event:sys_enter_read..sys_exit_read'");
  output("hvtrace export t.hvt -o a.pftrace && hvtrace export t.hvt --no-why -o bare.pftrace");
  const std::string steps = "from slice where category = 'hvtrace.why'";
  EXPECT_EQ(ask("a.pftrace", "select depth, min(ts), sum(dur) " + steps + " group by 1"),
            "0\t1001000000\t14000000\n1\t1001000000\t14000000\n");
  EXPECT_EQ(ask("bare.pftrace", "select count(*) " + steps), "0\n");
  EXPECT_EQ(ask("a.pftrace",
                "select ifnull(p.pid, 'none') from slice s left join process_track t on t.id = s.track_id "
                "left join process p using (upid) where s.name = 'reading'"),
            "71\n");
}

TEST_F(Viewers, ARunWithSystemCallsIsSmallAndWholeInPerfetto) {
  NEEDS_KERNEL();
  NEEDS_PERFETTO();
  output(
      "hvtrace record -o t.hvt -e 'sched:*' -e 'raw_syscalls:*' --stack sched:sched_process_exec -- "
      "sh -c 'find /usr/include -name \"*.h\" | head -n 3000 | xargs cat > /dev/null' && "
      "hvtrace export t.hvt -o a.pftrace");
  EXPECT_LE(contents("a.pftrace").size(), 3 * contents("t.hvt").size());
  EXPECT_EQ(ask("a.pftrace"), "");
  EXPECT_EQ(ask("a.pftrace",
                "select count(*) >= 3000 from slice s join thread_track k on k.id = s.track_id join thread t "
                "using (utid) "
                "where s.name = 'sys_openat' and t.name = 'cat'"),
            "1\n");
  EXPECT_EQ(ask("a.pftrace", "select count(*) > 0 from perf_sample where callsite_id is not null"), "1\n");
  EXPECT_EQ(ask("a.pftrace",
                "select distinct q.pid from process p join process q on q.upid = p.parent_upid where p.name "
                "like 'ksoftirqd%'"),
            "2\n");
}

TEST_F(Viewers, NoIdentifierInCtfsMetadataIsAKeyword) {
  NEEDS_PROGRAM("babeltrace2");
  const Words keywords{"align",  "callsite", "const",     "char",           "clock",    "double",
                       "enum",   "env",      "event",     "floating_point", "float",    "integer",
                       "int",    "long",     "short",     "signed",         "stream",   "string",
                       "struct", "trace",    "typealias", "typedef",        "unsigned", "variant",
                       "void",   "_Bool",    "_Complex",  "_Imaginary",     "Bool"};
  std::string fields;
  for (const std::string& word : keywords) fields += ",\"" + word + "\":1";
  put("names", R"({"ts":1000000000,"name":"trace:event","machine":"trace","source":"kernel","cpu":0)" +
                   fields + "}\n" + R"({"ts":1000000001,"name":"struct","source":"clock")" + fields + "}\n");
  import_text(kKernelsWork, "-i names --offset 0");
  output("hvtrace export t.hvt -o a.ctf");
  const std::string metadata = output("find a.ctf -name metadata | xargs cat");

  // A name stands before a field's semicolon or length, in a clock's declaration, and in a reference to it.
  const std::regex declared(R"re([\w}] +(\w+)(\[\w+\])?;|clock \{\s*name = "?(\w+)|clock\.(\w+)\.value)re");
  std::set<std::string> names;
  for (std::sregex_iterator match(metadata.begin(), metadata.end(), declared), end; match != end; ++match)
    names.insert(match->str(1) + match->str(3) + match->str(4));
  EXPECT_THAT(names, testing::IsSupersetOf({"merged", "timestamp", "_typedef"}));
  for (const std::string& word : keywords) EXPECT_FALSE(names.contains(word)) << word;
  EXPECT_EQ(output("babeltrace2 a.ctf | wc -l"), "17\n");
}

TEST_F(Viewers, CtfHasEachKernelAsItsViewsExpectIt) {
  NEEDS_PROGRAM("babeltrace2");
  import_text(kKernelsWork);
  output("hvtrace export t.hvt -o a.ctf");
  EXPECT_THAT(contents("a.ctf/kernel_host/metadata"), HasSubstr("domain = \"kernel\""));
  const std::string events = output("babeltrace2 --clock-seconds a.ctf/kernel_host | grep 1.006000000");
  EXPECT_THAT(events, HasSubstr("sched:sched_switch: { cpu_id = 0 }"));
  EXPECT_THAT(events, HasSubstr("prev_pid = 71, prev_prio = 120, prev_state = 2,"));
  EXPECT_EQ(import("a.ctf").records.size(), 15U);
}

TEST_F(Viewers, DumpsTextIsForPeopleAndItsOtherFormsStayAsTheyAre) {
  import_text(
      R"({"ts":1704067205000000001,"err":25000,"source":"kernel","cpu":0,"name":"block:block_rq_issue","dev":266338304})"
      "\n"
      R"({"ts":1704067206000000000,"source":"kernel","cpu":0,"name":"exceptions:page_fault_user","address":4096,"count":4096})");
  const std::string text = output("hvtrace dump t.hvt");
  for (const char* part : {"1704067205.000000001 ±25.0µs ", "dev=254,0", "address=0x1000 count=4096"})
    EXPECT_THAT(text, HasSubstr(part));
  EXPECT_THAT(output("TZ=UTC hvtrace dump t.hvt --wall-clock"), HasSubstr("2024-01-01T00:00:05.000000001"));
  for (const std::string format : {"jsonl", "csv"}) {
    const std::string lines = output("hvtrace dump t.hvt --format " + format);
    for (const char* part : {"25000", "266338304"}) EXPECT_THAT(lines, HasSubstr(part));
    EXPECT_THAT(lines, Not(HasSubstr("0x1000")));
  }
}

}  // namespace
}  // namespace hvtrace::test
