// --dsp-log, and the text-log parser under it.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <termios.h>

#include <thread>

#include "base/error.hpp"
#include "devices/recorder.hpp"
#include "dsp/log_clock.hpp"
#include "dsp/trace_buffer.hpp"
#include "textlog/line_parser.hpp"

namespace hvtrace::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string parsed(const std::string& line, const std::string& pattern = {}, Rate rate = {}) {
  textlog::LineParser parser(pattern, {.rate = rate});
  const textlog::LogLine* found = parser.parse(line);
  if (found == nullptr) return "nothing";
  std::string text = std::to_string(raw(found->time.ticks)).append("|").append(found->name);
  for (const std::string_view field : found->fields) text.append("|").append(field);
  return text;
}

TEST(LineParser, PresetsReadZephyrAndKernelLines) {
  EXPECT_EQ(parsed("[01:02:03.456,789] <inf> ipc: got: 3"), "3723456789000|ipc|inf|got: 3");
  EXPECT_EQ(parsed("uart:~$ \x1b[1;31m[   12.345678] <err> dai: x\x1b[0m\r\n"), "12345678000|dai|err|x");
  EXPECT_EQ(parsed("[0000032768] <dbg> os.main: up", "zephyr"), "32768|os.main|dbg|up");
  EXPECT_EQ(parsed("\xEF\xBB\xBF<6>[    0.000001][   T12] usb: on \xff"), "1000|usb|6|on \xff");
  EXPECT_EQ(parsed("[1700000000.123456789] no name here"), "1700000000123456789|message||no name here");
  EXPECT_EQ(parsed("[1.5] x", "", Rate{32768}), "49152|message||x");
  for (const char* line :
       {"", "*** Booting ***", "[99999999999999.0] far", "[00:99:00.0] <inf> a: b", "[1.] a"}) {
    EXPECT_EQ(parsed(line), "nothing") << line;
  }
  EXPECT_EQ(parsed("[1.5] plain", "zephyr"), "nothing");
}

TEST(LineParser, APatternsGroupsBecomeFields) {
  EXPECT_EQ(parsed("t=0x10 dma 7 8", R"(t=(?P<ts>\w+) (?P<name>\w+) (?P<lane>\d) (\d))"), "16|dma|7|8");
  EXPECT_THAT(textlog::LineParser(R"((?P<ts>\d) (?P<lane>\d) (\d))").field_names(),
              ElementsAre("lane", "group3"));
  for (const char* pattern : {"(", "zefyr", "(?P<ts>a)(?P<ts>b)"})
    EXPECT_THROW(textlog::LineParser{pattern}, UsageError);
}

TEST(LogClock, TellsWrapsFromRestartsAndSwaps) {
  // 1 kHz in 16 bits: a period is 65.536 s.
  dsp::LogClock clock(Rate{1000}, 16);
  const auto first = static_cast<int64_t>(clock.read(Ticks{65'000}, 0ms).ticks);
  const auto since_first = [&](uint64_t printed, Nanos arrival) {
    const dsp::LogClock::Reading reading = clock.read(Ticks{printed}, arrival);
    return reading.restarted ? -1 : static_cast<int64_t>(reading.ticks) - first;
  };
  EXPECT_EQ(since_first(65'010, 10ms), 10);
  EXPECT_EQ(since_first(65'005, 11ms), 5) << "a swap";
  EXPECT_EQ(since_first(4, 540ms), 540) << "a wrap";
  EXPECT_EQ(since_first(65'535, 541ms), 535) << "a swap across the wrap";
  EXPECT_EQ(since_first(10'004, 141'612ms), 540 + 2 * 65'536 + 10'000) << "two wraps in silence";
  EXPECT_EQ(since_first(30, 142s), -1) << "a restart";

  dsp::LogClock wide(Rate{1000}, 64);
  wide.read(Ticks{60}, 0ms);
  EXPECT_FALSE(wide.read(Ticks{55}, 1ms).restarted);
  EXPECT_TRUE(wide.read(Ticks{2}, 2ms).restarted) << "a boot loop";
}

TEST(TraceBuffer, FollowsAWriterThatGoesRoundInAnySteps) {
  for (const size_t backlog : {0U, 3U, 40U}) {
    for (size_t lines_between = 1; lines_between <= 4; ++lines_between) {
      std::string memory;
      size_t written = 0;
      const auto write = [&](size_t number) {
        std::string line =
            "[" + std::to_string(1000 + number * 7) + "] step " + std::string(number % 3, '.') + "done\n";
        for (const char byte : line) {
          if (memory.size() < 256) memory.push_back(0);
          memory[written++ % 256] = byte;
        }
        return line;
      };
      for (size_t number = 0; number < backlog; ++number) write(number);
      dsp::TraceBuffer buffer(memory);
      std::string expected;
      std::string found;
      for (size_t number = 1; number <= 120; ++number) {
        expected += write(backlog + number);
        if (number % lines_between == 0) found += buffer.news(memory);
      }
      found += buffer.news(memory);
      EXPECT_EQ(found, expected) << backlog << " " << lines_between;
    }
  }
}

class DspLog : public testing::Test {
 protected:
  // A line with the time since `origin`.
  std::string line(const std::string& text) {
    const Nanos now = continuous_now();
    truth.push_back(now);
    const int64_t micros = (now - origin) / 1us;
    return "[" + std::to_string(micros / 1'000'000) + "." +
           std::to_string(micros % 1'000'000 + 1'000'000).substr(1) + "] <inf> audio: " + text + "\r\n";
  }
  Fd open_pipe() const {
    ::mkfifo(path.c_str(), 0600);
    return Fd{::open(path.c_str(), O_RDWR | O_CLOEXEC)};
  }
  Words texts_in(const Trace& trace) const {
    Words texts;
    for (const Record& record : records_of(trace, "firmware", "log:*"))
      texts.push_back(record.texts.at("text"));
    return texts;
  }

  TempFolder folder;
  std::string path = folder / "log";
  Nanos origin = continuous_now() - 100s;
  std::vector<Nanos> truth;
};

TEST_F(DspLog, APipeWithNoiseASwapABacklogAndARestart) {
  const Fd pipe = open_pipe();
  Recorder recorder({"--live", "--dsp-log", path + ",name=firmware"});
  const std::string first = line("first");
  std::this_thread::sleep_for(10us);
  write_all(pipe.get(), line("second") + first + "PANIC at 0x10\n\n");
  ASSERT_TRUE(recorder.shows("second"));
  // As deferred logging holds lines back.
  const std::string held = line("held");
  std::this_thread::sleep_for(800ms);
  write_all(pipe.get(), held + line("fresh"));
  ASSERT_TRUE(recorder.shows("fresh"));
  origin = continuous_now();
  const std::string last = line("restarted");
  write_all(pipe.get(), last.substr(0, last.size() - 2));

  const Trace trace = recorder.stop();
  const std::vector<Record> records = records_of(trace, "firmware", "log:audio");
  ASSERT_THAT(texts_in(trace), ElementsAre("first", "second", "held", "fresh", "restarted"));
  for (size_t i = 0; i < records.size(); ++i) EXPECT_TRUE(is_within_bound(records[i], {truth[i], truth[i]}));
  EXPECT_GT(records[3].time - records[2].time, 400ms) << "placed by its own time, not by its arrival";
  const SourceStatus& status = trace.status("host/firmware");
  EXPECT_EQ(status.clock_breaks, 1U);
  EXPECT_EQ(status.ledger.late, 0U);
  EXPECT_EQ(trace.find("dsp:unparsed").at(0).texts.at("text"), "PANIC at 0x10");
  EXPECT_THAT(recorder.output(), HasSubstr("1 of 6 lines did not parse"));
  EXPECT_THAT(recorder.output(), HasSubstr("bounded on one side only"));
}

TEST_F(DspLog, ASerialPortIsSetUpAndRestored) {
  const Fd far_end{::posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC)};
  ASSERT_EQ(::unlockpt(far_end.get()), 0);
  const Fd near_end{::open(::ptsname(far_end.get()), O_RDWR | O_NOCTTY | O_CLOEXEC)};
  Recorder recorder({"--live", "--dsp-log",
                     ::ptsname(far_end.get()) +
                         std::string(",name=firmware,baud=921600,rate=32768,bits=32,") +
                         R"(pattern=^(?P<ts>\d{1,10}),(?P<name>\w+),(?P<text>.*))"});
  termios mode{};
  ::tcgetattr(near_end.get(), &mode);
  EXPECT_EQ(::cfgetispeed(&mode), speed_t{B921600});
  write_all(far_end.get(), "4294967000,dma,before\r\n31,dma,after the wrap\r\n");
  ASSERT_TRUE(recorder.shows("after the wrap"));
  char echo = 0;
  EXPECT_LT(::read(far_end.get(), &echo, 1), 0);
  const Trace trace = recorder.stop();
  EXPECT_THAT(texts_in(trace), ElementsAre("before", "after the wrap"));
  EXPECT_EQ(trace.status("host/firmware").clock_breaks, 0U);
  ::tcgetattr(near_end.get(), &mode);
  EXPECT_NE(mode.c_lflag & ECHO, 0U);
}

TEST_F(DspLog, ASerialPortThatHangsUpIsOpenedAgain) {
  // As udev does, a link leads to whichever port the board has now.
  const auto plug_in = [&] {
    Fd far_end{::posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC)};
    EXPECT_EQ(::unlockpt(far_end.get()), 0);
    EXPECT_EQ(::symlink(::ptsname(far_end.get()), path.c_str()), 0);
    return far_end;
  };
  const auto is_set_up = [](const Fd& port) {
    termios mode{};
    return ::tcgetattr(port.get(), &mode) == 0 && ::cfgetispeed(&mode) == B921600;
  };
  Fd board = plug_in();
  Recorder recorder({"--live", "--dsp-log", path + ",name=firmware,baud=921600"});
  write_all(board.get(), line("before"));
  ASSERT_TRUE(recorder.shows("before"));
  ASSERT_EQ(::unlink(path.c_str()), 0);
  board = Fd{};
  ASSERT_TRUE(recorder.shows("dsp:hung_up"));
  board = plug_in();
  ASSERT_TRUE(eventually([&] { return is_set_up(board); }));
  origin = continuous_now();
  write_all(board.get(), "*** Booting Zephyr OS build v4.0.0 ***\r\n" + line("after"));
  ASSERT_TRUE(recorder.shows("after"));
  const Trace trace = recorder.stop();
  EXPECT_THAT(texts_in(trace), ElementsAre("before", "after"));
  EXPECT_EQ(trace.status("host/firmware").clock_breaks, 1U);
  EXPECT_THAT(recorder.output(), HasSubstr("hung up"));
}

TEST_F(DspLog, DroppedLinesAreCountedAndAUnitAndAPeriodApply) {
  const Fd pipe = open_pipe();
  Recorder recorder({"--live", "--dsp-log", path + ",name=firmware,unit=ms,wrap=10s"});
  write_all(pipe.get(), "[9999.5] <inf> audio: one\n--- 37 messages dropped ---\n[0.5] <inf> audio: two\n");
  ASSERT_TRUE(recorder.shows("two"));
  const Trace trace = recorder.stop();
  EXPECT_THAT(texts_in(trace), ElementsAre("one", "two"));
  EXPECT_EQ(trace.status("host/firmware").ledger.lost, 37U);
  EXPECT_EQ(trace.status("host/firmware").clock_breaks, 0U);
  EXPECT_THAT(recorder.output(), testing::Not(HasSubstr("did not parse")));
}

TEST_F(DspLog, ARemoteprocBufferEndsAtItsNulAndStartsOver) {
  ASSERT_EQ(::mkdir((folder / "remoteproc0").c_str(), 0700), 0);
  path = folder / "remoteproc0/trace0";
  // Replaced whole, since a write to a file is not atomic for its readers.
  const auto hold = [&](const std::string& text) {
    const Fd draft{::open((folder / "draft").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600)};
    write_all(draft.get(), text + '\0' + "[1.0] <inf> audio: stale\n");
    ASSERT_EQ(::rename((folder / "draft").c_str(), path.c_str()), 0);
  };
  const std::string history = line("history");
  hold(history);
  Recorder recorder({"--live", "--dsp-log", path + ",name=firmware"});
  hold(history + line("appended"));
  ASSERT_TRUE(recorder.shows("appended"));
  hold(line("wrapped"));
  EXPECT_THAT(texts_in(recorder.stop()), ElementsAre("appended", "wrapped"));
}

TEST_F(DspLog, MtraceReadsStartWithALength) {
  const Fd pipe = open_pipe();
  // Each write is then one read.
  ASSERT_EQ(::fcntl(pipe.get(), F_SETFL, O_DIRECT), 0);
  Recorder recorder({"--live", "--dsp-log", path + ",via=mtrace,name=firmware"});
  const std::string first = line("one");
  const std::string text = first + line("two");
  for (const std::string& part : {text.substr(0, 9), std::string(), text.substr(9)}) {
    const auto length = static_cast<uint32_t>(part.size());
    write_all(pipe.get(), std::string(reinterpret_cast<const char*>(&length), 4) + part + "padding\n");
  }
  ASSERT_TRUE(recorder.shows("two"));
  EXPECT_THAT(texts_in(recorder.stop()), ElementsAre("one", "two"));
  EXPECT_THAT(recorder.output(), testing::Not(HasSubstr("did not parse")));
}

TEST_F(DspLog, AFileIsFollowedFromItsEnd) {
  const Fd file{::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)};
  write_all(file.get(), line("history"));
  Recorder recorder({"--dsp-log", path + ",name=firmware"});
  write_all(file.get(), "[0000001234] <inf> audio: new\n");
  EXPECT_THAT(texts_in(recorder.stop()), ElementsAre("new"));
  EXPECT_THAT(recorder.output(), HasSubstr("taken as nanoseconds"));
}

TEST_F(DspLog, BadArgumentsGetOneLine) {
  const Fd pipe = open_pipe();
  for (const auto& [suffix, status, remedy] :
       std::initializer_list<std::tuple<const char*, int, const char*>>{
           {"-absent", 1, "check the path"},
           {",speed=9600", 2, "give name, rate"},
           {",rate=fast", 2, "19.2MHz"},
           {",bits=32", 2, "rate="},
           {",baud=12345", 2, "stty"},
           {",pattern=(\\d+)", 2, "(?P<ts>"},
           {",via=remoteproc", 1, "via=stream"}}) {
    const Finished finished = run_hvtrace(
        {"record", "--no-kernel", "-d", "1ms", "-o", folder / "out.hvt", "--dsp-log", path + suffix});
    EXPECT_EQ(finished.status, status) << suffix;
    EXPECT_THAT(finished.errors, HasSubstr(remedy));
    EXPECT_EQ(std::ranges::count(finished.errors, '\n'), 1) << finished.errors;
  }
}

}  // namespace
}  // namespace hvtrace::test
