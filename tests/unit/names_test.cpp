// Quantities, untrusted text, patterns and tracepoint formats.
#include <gmock/gmock.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "sources/kernel/event_sets.hpp"
#include "sources/kernel/thread_table.hpp"
#include "sources/kernel/tracepoint.hpp"

namespace hvtrace {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Text, ReadsQuantitiesAsPeopleTypeThem) {
  EXPECT_EQ(parse_duration("1.5s"), 1500ms);
  EXPECT_EQ(parse_duration("200 ms"), 200ms);
  EXPECT_EQ(parse_duration(".5µs"), 500ns);
  EXPECT_EQ(parse_duration("0"), 0ns);
  EXPECT_EQ(parse_duration("1000000.000000001s"), 1'000'000s + 1ns);
  EXPECT_EQ(parse_size("256MiB"), 256U << 20);
  EXPECT_EQ(parse_size("1.5k"), 1536U);
  for (const char* bad : {"", "10", "-1s", "1,5s", "s", "1.2.3s", "99999999999h"}) {
    EXPECT_THROW(parse_duration(bad), UsageError) << bad;
  }
}

TEST(Text, NothingFromASourceCanSteerATerminal) {
  EXPECT_EQ(printable("a\x1b[2J\n\xc2\x9b\"é"), "a\\u001b[2J\\n\\u009b\"é");
  EXPECT_EQ(printable("cut \xe2\x82"), "cut \xef\xbf\xbd");
  std::string json;
  append_escaped(json, "\"\\\xff");
  EXPECT_EQ(json, "\\\"\\\\\xef\xbf\xbd");
}

const std::vector<std::string> kTracepoints{"block:block_getrq", "irq:softirq_entry", "net:net_dev_xmit",
                                            "sched:sched_stat_wait", "sched:sched_switch"};

std::vector<std::string> select(const std::vector<std::string>& patterns, const char* machine = "host") {
  return select_tracepoints(EventFilter(EventFilter::for_machine(patterns, machine)), kTracepoints);
}

TEST(Patterns, ChooseByMachineCategoryAndName) {
  EXPECT_THAT(select({}), ElementsAre("irq:softirq_entry", "sched:sched_switch"));
  EXPECT_THAT(select({"!irq:*"}), ElementsAre("sched:sched_switch"));
  EXPECT_THAT(select({"!*_wait", "sched"}), ElementsAre("sched:sched_switch"));
  EXPECT_THAT(select({"default", "web*/block:*"}, "web1"), testing::SizeIs(3));
  EXPECT_THAT(select({"web*/block:*"}), ElementsAre());
}

TEST(Patterns, EachListOfAUnionHasItsOwnExclusions) {
  EXPECT_THAT(select({"sched", "!*_wait", "|", "*_wait", "!sched:sched_switch"}),
              ElementsAre("sched:sched_stat_wait", "sched:sched_switch"));
  EXPECT_THAT(select({"|", "net", "|", "!irq"}), ElementsAre("net:net_dev_xmit", "sched:sched_switch"));
  const auto elsewhere = EventFilter::for_machine({"web1/net"}, "host");
  EXPECT_EQ(EventFilter::for_machine(elsewhere, "host"), elsewhere);
  EXPECT_TRUE(EventFilter(elsewhere).passes_nothing());
  const EventFilter programs({"!*", "|programs", "net"});
  EXPECT_TRUE(programs.passes("net", "drop", true) && !programs.passes_nothing());
  EXPECT_TRUE(programs.for_kernel().passes_nothing());
}

TEST(ThreadTable, ForgetsThreadsThatAreNoLongerMet) {
  constexpr int32_t kAboveAnyPid = 5'000'000;
  const Tid busy{kAboveAnyPid};
  ThreadTable table;
  table.seen(Tid{1});
  table.take_news();
  for (int32_t i = 0; i < 100'000; ++i) {
    table.created({}, Tid{kAboveAnyPid + i}, Tid{1}, 0, "short");
    ASSERT_EQ(table.seen(busy), Pid{kAboveAnyPid});
    ASSERT_EQ(table.take_news().size(), 1U);
  }
  EXPECT_LE(table.size(), 2 * ThreadTable::kGeneration);
  EXPECT_EQ(table.seen(Tid{kAboveAnyPid + 1}), kNoPid);
}

TEST(Patterns, AMisspeltTracepointIsAnErrorButAnApplicationsEventIsNot) {
  for (const char* misspelt : {"sched:sched_swtich", "sched:switch"}) {
    EXPECT_THAT([&] { select({misspelt}); },
                testing::ThrowsMessage<Error>(HasSubstr("did you mean 'sched:sched_switch'")));
  }
  EXPECT_THROW(select({"net:net_dev_xmi"}), Error);
  EXPECT_THAT(select({"net:drop", "db:query"}), ElementsAre());
}

TEST(Tracepoint, DecodesTypesStringsArraysAndSymbols) {
  const Tracepoint tracepoint("test", R"(name: sample
ID: 7
format:
	field:unsigned short common_type;	offset:0;	size:2;	signed:0;
	field:int common_pid;	offset:4;	size:4;	signed:1;

	field:short level;	offset:8;	size:2;	signed:1;
	field:u16 mode;	offset:10;	size:2;	signed:0;
	field:char tag[4];	offset:12;	size:4;	signed:0;
	field:__data_loc char[] path;	offset:16;	size:4;	signed:0;
	field:u16 pair[2];	offset:20;	size:4;	signed:0;

print fmt: "%s", __print_flags(REC->mode, "|", { 1, "READ" }, { 0x2, "WRITE" })
)");
  const std::string entry(
      "\7\0\0\0\x2a\0\0\0"
      "\xfe\xff"
      "\x0b\0"
      "ab\0z"
      "\x18\0\3\0"
      "\1\0\2\0"
      "/x\0",
      27);
  std::vector<Value> values;
  ASSERT_TRUE(tracepoint.decode(entry, values));
  ASSERT_EQ(values.size(), 6U);
  EXPECT_EQ(Tracepoint::tid_of(entry), Tid{42});
  EXPECT_EQ(static_cast<int64_t>(values[0].slot), -2);
  EXPECT_EQ(tracepoint.schema().fields[1].symbol_for(values[1].slot), "READ|WRITE|0x8");
  EXPECT_EQ(std::string(values[2].bytes, values[2].slot), "ab");
  EXPECT_EQ(std::string(values[3].bytes, values[3].slot), "/x");
  EXPECT_EQ(tracepoint.schema().fields[5].name, "pair1");
  EXPECT_EQ(values[5].slot, 2U);
  EXPECT_FALSE(tracepoint.decode(entry.substr(0, 25), values));
}

}  // namespace
}  // namespace hvtrace
