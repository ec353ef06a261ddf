// Time as people log it.
#include "formats/fixture.hpp"

namespace hvtrace::test {
namespace {

using LogTimes = Formats;

constexpr Nanos kNewYear = 1'704'067'200s;  // 2024-01-01T00:00:00Z

TEST_F(LogTimes, EachWayToWriteADateGivesTheSameMoment) {
  for (const auto& [line, options, expected] :
       std::initializer_list<std::tuple<const char*, const char*, Nanos>>{
           {"2024-01-01T00:00:05.123456789Z up", "", 5'123'456'789ns},
           {"2024-01-01T01:00:05,250+01:00 INFO app: up", "", 5250ms},
           {"2023-12-31 19:00:05.5 up", "--zone -05:00", 5500ms},
           {"[Mon Jan  1 00:00:05 2024] usb: up", "--zone UTC", 5s},
           {"[2024-01-01 00:00:05.000,250] <inf> app: up", "", 5'000'250us},
           {"Jan 01 05:30:05.000125 box app[7]: up", "--zone +05:30 --year 2024", 5'000'125us},
           {"2024-01-01T00:00:05.000125+0000 box app[7]: up", "", 5'000'125us}}) {
    EXPECT_THAT(times_of(import_text(line, options).records), ElementsAre(kNewYear + expected)) << line;
  }
}

TEST_F(LogTimes, AZoneOrAYearThatIsAssumedIsTold) {
  put("a", "Jan 01 00:00:05.000000 box app[7]: up\n");
  const Finished finished = shell("touch -d 2024-03-01 a && TZ=XXX-2 hvtrace merge -o t.hvt -i a");
  EXPECT_THAT(finished.errors, HasSubstr("--zone"));
  EXPECT_THAT(finished.errors, HasSubstr("--year"));
  const Record record = Trace(folder / "t.hvt").records.at(0);
  EXPECT_EQ(record.time, kNewYear + 5s - 2h);
  EXPECT_EQ(record.name, "log:app");
}

TEST_F(LogTimes, AJournalRunsOverNewYear) {
  const Trace trace =
      import_text("Dec 31 23:59:59.000000 box app[7]: old\nJan 01 00:00:01.000000 box app[7]: new\n",
                  "--zone UTC --year 2023");
  EXPECT_THAT(times_of(trace.records), ElementsAre(kNewYear - 1s, kNewYear + 1s));
}

TEST_F(LogTimes, ADayThatDoesNotExistIsCountedAndNotMoved) {
  const Trace trace = import_text("2024-02-28T00:00:00Z a\n2024-02-30T00:00:00Z b\n2024-03-01T00:00:00Z c\n");
  EXPECT_THAT(texts_of(trace.records, "text"), ElementsAre("a", "c"));
  EXPECT_EQ(malformed_in(trace), 1U);
}

TEST_F(LogTimes, AUnitAndAPeriodApplyToDecimals) {
  const Trace trace = import_text("[900.5] a\n[999.0] b\n[10.25] c\n", "--unit ms --wrap 1s");
  EXPECT_THAT(times_of(trace.records), ElementsAre(900'500us, 999ms, 1'010'250us));
  EXPECT_THAT(said, HasSubstr("wrap"));
  EXPECT_THAT(refusal_of("[1.0] a\n", "--wrap 1s --bits 32 --rate 1MHz"), HasSubstr("leave one out"));
  EXPECT_THAT(refusal_of("[1.0] a\n", "--unit weeks"), HasSubstr("weeks"));
}

TEST_F(LogTimes, ClangsAndViztracersBaseTimesPlaceThemOnTheWallClock) {
  put("wall", "2024-01-01T00:00:00Z start\n");
  const std::string events = R"({"traceEvents":[{"ph":"X","name":"work","pid":1,"tid":1,"ts":7,"dur":1}],)";
  for (const char* base :
       {R"("beginningOfTime":1704067201000000})",
        R"("viztracer_metadata":{"version":"1.0","baseTimeNanoseconds":1704067201000000000}})"}) {
    put("a", events + base);
    EXPECT_THAT(times_of(import("wall -i a").find("work")), ElementsAre(kNewYear + 1s + 7us)) << base;
  }
}

TEST_F(LogTimes, TimesBeforeZeroComeBackFromEveryFormat) {
  EXPECT_THAT(times_of(import_text("[-1.500000] a\n[0.250000] b\n").records), ElementsAre(-1500ms, 250ms));
  output("mv t.hvt first.hvt");
  for (const std::string file : {"a.pftrace", "a.json", "a.fxt", "a.ctf", "a.jsonl", "a.csv"}) {
    output("hvtrace export first.hvt -o " + file);
    EXPECT_THAT(times_of(import(file).records), ElementsAre(-1500ms, 250ms)) << file;
  }
}

}  // namespace
}  // namespace hvtrace::test
