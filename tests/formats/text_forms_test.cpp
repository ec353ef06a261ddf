// The wrappings that text traces come in, and the formats that are known but not read.
#include <zlib.h>

#include <nlohmann/json.hpp>

#include "files/samples.hpp"
#include "formats/fixture.hpp"
#include "formats/samples.hpp"

namespace hvtrace::test {
namespace {

class TextForms : public Formats {
 protected:
  std::string lines_of(const std::string& text) {
    import_text(text);
    return output("hvtrace dump t.hvt --format jsonl");
  }
};

TEST_F(TextForms, FtraceTextGivesFieldsThreadsAndLoss) {
  const Trace trace = import_text(kFtraceText);
  const Record first = trace.find("sched:sched_switch").at(0);
  EXPECT_EQ(first.time, 100s + 100us);
  EXPECT_EQ(first.error, 1us) << "the last digit that was printed";
  EXPECT_EQ(first.texts.at("next_comm"), "my app-1");
  EXPECT_EQ(first.numbers.at("next_pid"), 71);
  EXPECT_EQ(trace.find("syscalls:sys_enter_close").at(0).numbers.at("fd"), 3);
  EXPECT_EQ(trace.find("syscalls:sys_exit_close").at(0).pid, Pid{70});
  EXPECT_EQ(trace.status("host/kernel").ledger.lost, 5U);
  EXPECT_EQ(trace.status("host/kernel").ledger.written, 7U);
}

TEST_F(TextForms, FtraceTextReadsAlikeInEveryWrapping) {
  const std::string text = kFtraceText;
  const std::string expected = lines_of(text);
  const std::string viewer = "<!DOCTYPE html>\n<html><script>" + std::string(5'000'000, ';') + "</script>\n";
  EXPECT_EQ(
      lines_of(viewer + "<script class=\"trace-data\" type=\"application/text\">\n" + text + "  </script>"),
      expected);

  std::string quoted;
  for (const char letter : text) quoted += letter == '\n' ? std::string("\\n\\\n") : std::string(1, letter);
  EXPECT_EQ(lines_of(viewer + "<script>\n  var linuxPerfData = \"\\\n" + quoted + "\\n\";\n</script>"),
            expected);

  const nlohmann::json in_json{{"traceEvents", nlohmann::json::array()}, {"systemTraceEvents", text}};
  EXPECT_EQ(lines_of(in_json.dump()), expected);
  EXPECT_EQ(lines_of("capturing trace... done\nTRACE:\n" + text), expected);

  std::string packed(text.size(), '\0');
  uLongf size = packed.size();
  ASSERT_EQ(::compress(reinterpret_cast<Bytef*>(packed.data()), &size,
                       reinterpret_cast<const Bytef*>(text.data()), text.size()),
            Z_OK);
  EXPECT_EQ(lines_of("TRACE:\n" + packed.substr(0, size)), expected);
}

TEST_F(TextForms, PerfsCallChainsBecomeSamples) {
  const Trace trace = import_text(kPerfScript);
  const Record sample = trace.find("profile:sample").at(0);
  EXPECT_EQ(sample.time, 100s + 100ns);
  EXPECT_EQ(sample.tid, Tid{71});
  EXPECT_EQ(sample.pid, Pid{70});
  EXPECT_EQ(trace.find("sched:sched_switch").at(0).cpu, 1U);
  EXPECT_EQ(output("hvtrace export t.hvt -o a.folded && cat a.folded"), "host;my_app;main;outer;inner 1\n");
}

TEST_F(TextForms, CsvReadsAlikeAsSpreadsheetsSaveIt) {
  const std::string expected = lines_of(kCsv);
  EXPECT_THAT(expected, HasSubstr(R"("dur":30)"));
  EXPECT_THAT(expected, HasSubstr(R"("s":"x,y")"));
  EXPECT_EQ(lines_of("\xEF\xBB\xBFMy trace;;\r\n\"Name\";TS;err;machine;source;kind;pid;tid;dur;args;\r\n"
                     "a:b;1000;5;vm;app;span;1;2;30;\"{\"\"s\"\":\"\"x,y\"\"}\";\r\n;;;;;;;;;;\r\n"
                     "c;2.000E+03;0;host;app;instant;1;2;;;"),
            expected);
}

TEST_F(TextForms, ACountersLevelMayBeInQuotes) {
  const Trace trace =
      import_text(R"({"ts":"1","name":"a","kind":"counter","args":{"value":"200","note":"7"}})");
  EXPECT_EQ(trace.find("a", EventKind::kCounter).at(0).numbers.at("value"), 200);
  EXPECT_EQ(trace.records.at(0).texts.at("note"), "7");
}

TEST_F(TextForms, ABadLineIsCountedAndNamed) {
  for (const auto& [text, line, cause] :
       std::initializer_list<std::tuple<std::string, const char*, const char*>>{
           {kCsv, "1.70407E+18,0,host,app,instant,c,1,2,,\n",
            "line 4: its ts is '1.70407E+18', which a spreadsheet"},
           {kCsv, "3000,0,host,app,instant,\"c,1,2,,\n", "line 4: its quotes do not pair"},
           {kCsv, "3000,0\n", "line 4: it has 2 cells"},
           {kFtraceText, "        my app-1-71      (     70) [0", "line 11: it is no event of ftrace"},
           {kPerfScript, "my app    70/71    [0", "line 7"}}) {
    const size_t whole = import_text(text).records.size();
    const Trace trace = import_text(text + line);
    EXPECT_EQ(trace.records.size(), whole) << line;
    EXPECT_EQ(malformed_in(trace), 1U) << line;
    EXPECT_THAT(said, HasSubstr(cause));
  }
}

TEST_F(TextForms, ABadFirstLineIsNoBanner) {
  const std::string events = std::string(kFtraceText).substr(std::string(kFtraceText).find("  "));
  for (const std::string& text : {"00] d..2. 99.000100: sched_waking: comm=a\n" + events,
                                  "99.000000100: 250000 cpu-clock:\n" + std::string(kPerfScript),
                                  std::string("2024-01-01T00:00:05Z\u00a0a\n2024-01-01T00:00:06Z b\n")}) {
    EXPECT_EQ(malformed_in(import_text("Script started on 2024-01-01 00:00:00\n" + text)), 1U) << text;
    EXPECT_THAT(said, HasSubstr("line 2"));
  }
}

TEST_F(TextForms, InputPastALimitIsRefused) {
  for (const char* text : {kCsv, kFtraceText, kPerfScript})
    EXPECT_THAT(refusal_of(text + std::string(5'000'000, 'x')), HasSubstr("longer than 4 MiB"));
  std::string heading = "ts,name";
  for (int column = 0; column < 1100; ++column) heading += ",c";
  EXPECT_THAT(refusal_of(heading + "\n"), HasSubstr("more than 1,024 columns"));
}

TEST_F(TextForms, AFormatThatIsNotReadIsNamedWithItsRemedy) {
  EXPECT_THAT(refusal_of("PERFILE2" + std::string(96, '\0')), HasSubstr("`perf script --ns -i FILE"));
  EXPECT_THAT(refusal_of("# tracer: function_graph\n 0)   1.2 us | f();\n"), HasSubstr("trace-cmd extract"));
  EXPECT_THAT(refusal_of("<html><body>hello</body></html>"), HasSubstr("a web page with no trace"));
  put("plain", kCsv);
  for (const auto& [make, remedy] : {std::pair("iconv -t UTF-16 plain", "iconv -f UTF-16 -t UTF-8"),
                                     {"iconv -t UTF-16BE plain", "iconv -f UTF-16BE -t UTF-8"},
                                     {"tar -c plain", "tar -xf"}}) {
    EXPECT_THAT(refusal(std::string(make) + " > a; hvtrace merge -o t.hvt -i a"), HasSubstr(remedy));
  }
}

// Babeltrace reads CTF 2 from version 2.1 on, which Debian 13 has.
TEST_F(TextForms, Ctf2IsReadOrNamed) {
  NEEDS_PROGRAM("babeltrace2");
  // Fields of 64 bits with these roles. The payload's, n, has none.
  const auto structure = [](const Words& roles) {
    Json members = Json::array();
    for (const std::string& role : roles) {
      Json number{{"type", "fixed-length-unsigned-integer"}, {"length", 64}, {"byte-order", "little-endian"}};
      if (role != "n") number["roles"] = Json::array({role});
      members.push_back(
          {{"name", role == "n" ? role : "f" + std::to_string(members.size())}, {"field-class", number}});
    }
    return Json{{"type", "structure"}, {"member-classes", members}};
  };
  std::string metadata;
  for (const Json& fragment :
       {Json{{"type", "preamble"}, {"version", 2}},
        Json{{"type", "clock-class"}, {"id", "c"}, {"name", "c"}, {"frequency", 1000}},
        Json{{"type", "data-stream-class"},
             {"default-clock-class-id", "c"},
             {"packet-context-field-class",
              structure({"packet-total-length", "packet-content-length", "default-clock-timestamp",
                         "packet-end-default-clock-timestamp"})},
             {"event-record-header-field-class", structure({"default-clock-timestamp"})}},
        Json{{"type", "event-record-class"}, {"name", "tick"}, {"payload-field-class", structure({"n"})}}})
    metadata.append("\x1e").append(fragment.dump()).append("\n");
  output("mkdir two");
  put("two/metadata", metadata);
  put("two/stream", u64({512, 512, 5, 7, 5, 50, 7, 70}));
  if (shell("babeltrace2 two").status != 0) {
    EXPECT_THAT(output("babeltrace2 --version"), HasSubstr("Babeltrace 2.0"));
    EXPECT_THAT(refusal("hvtrace merge -o t.hvt -i two"), HasSubstr("CTF 2"));
    return;
  }
  EXPECT_EQ(output("babeltrace2 --clock-seconds two | cut -c 1-13"), "[0.005000000]\n[0.007000000]\n");
  const Trace trace = import("two");
  EXPECT_THAT(times_of(trace.records), ElementsAre(5ms, 7ms));
  EXPECT_EQ(trace.records.at(1).numbers.at("n"), 70);
}

}  // namespace
}  // namespace hvtrace::test
