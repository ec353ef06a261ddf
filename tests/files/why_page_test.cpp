// The page of `why`, from explanations that are made by hand.
#include "analysis/why_page.hpp"

#include "base/text.hpp"
#include "browser.hpp"
#include "scratch.hpp"

namespace hvtrace::test {
namespace {

using testing::Not;
using why::Kind;

// Queries of 3 ms, and one of 400 ms that waits for a thread which waits for the disk. Every text ends with
// `tail`.
why::Explanation slow_query(const std::string& tail = "") {
  const why::NamedThread backend{"db1" + tail, "postgres" + tail, Pid{812}, Tid{812}};
  const why::NamedThread writer{"db1" + tail, "walwriter" + tail, Pid{799}, Tid{799}};
  const why::NamedThread qemu{"host" + tail, "qemu" + tail, Pid{7288}, Tid{7288}};
  const why::Cause disk{Kind::kDisk,
                        "db1" + tail,
                        "vda of db1" + tail,
                        "194 ms a request" + tail,
                        {writer},
                        {{"fsync" + tail, 1.0}},
                        397ms,
                        1.0};
  why::Explanation answer{
      .verdict = "The disk: db1's vda was held back in QEMU." + tail,
      .caveats = {"12 records were lost." + tail},
      .subject = "slice:query on db1" + tail,
      .slices = 100,
      .p50 = 3ms,
      .p99 = 4ms,
      .trace_start = 50s,
      .wall_clock_at_start = 1'772'620'327s,
      .from = 50s,
      .to = 60s,
      .ranking = why::Ranking::kBeyondTypical,
      .ranked = 1,
      .causes = {disk},
      .typical = {{Kind::kRunning, "db1" + tail, "postgres" + tail, "", {}, {}, 3ms, 1.0}},
      .bucket_width = 100ms};
  answer.slowest = {{.name = "slice:query" + tail,
                     .thread = backend,
                     .start = 53250ms,
                     .duration = 400ms,
                     .arguments = {{"sql" + tail, "UPDATE t\n\tSET a = '<b>' WHERE b < 1 && c" + tail},
                                   {"rows", uint64_t{7}}},
                     .path = {{53250ms, 100ms, 0, backend, Kind::kRunning, "postgres" + tail, "runs" + tail},
                              {53350ms,
                               300ms,
                               2,
                               qemu,
                               Kind::kDisk,
                               "vda" + tail,
                               "holds it" + tail,
                               {backend, writer},
                               true}}}};
  for (Nanos at = 50s; at < 60s; at += 100ms) answer.latency.push_back({at, 1, 3ms, 3ms});
  answer.stacks = {{{"db1" + tail, "postgres", "main", "fsync" + tail}, 300ms},
                   {{"db1" + tail, "postgres", "main", "parse"}, 100ms}};
  return answer;
}

class WhyPage : public Scratch {
 protected:
  // Shows the page in a frame 1000 pixels wide, and gives the value of a JavaScript expression in which
  // `page` is its document.
  std::string ask_browser(const why::Explanation& answer, const std::string& title,
                          const std::string& question) {
    put("why.html", analysis::to_html(answer, title));
    put("frame.html",
        R"(<meta charset="utf-8"><iframe src="why.html" width="1000" height="800"></iframe><script>
        onload = () => {
          const page = frames[0].document;
          const all = selector => [...page.querySelectorAll(selector)];
          const box = element => element.getBoundingClientRect();
          document.body.textContent = "ANSWER " + ()" +
            question + R"() + " END";
        };</script>)");
    const Finished browser = load_in_browser(folder / "frame.html");
    const size_t start = browser.output.find("<body>ANSWER ");
    if (start == std::string::npos) return "no answer: " + browser.errors;
    const std::string rest = browser.output.substr(start + sizeof "<body>ANSWER");
    return rest.substr(0, rest.rfind(" END"));
  }
};

TEST_F(WhyPage, GivesTimesInUtcOrFromTheStartOfTheTrace) {
  why::Explanation answer = slow_query();
  EXPECT_THAT(analysis::to_html(answer, "t.hvt"), HasSubstr("10.0 s from <time>2026-03-04 10:32:07 UTC"));
  EXPECT_THAT(analysis::to_html(answer, "t.hvt"),
              HasSubstr("2026-03-04 10:32:10.250 UTC</time> · 3.25 s into"));
  answer.wall_clock_at_start = 0ns;
  EXPECT_THAT(analysis::to_html(answer, "t.hvt"), Not(HasSubstr("UTC")));
}

TEST_F(WhyPage, LeavesOutEmptySections) {
  const std::string full = analysis::to_html(slow_query(), "t.hvt");
  for (const std::string id : {"caveats", "latency", "causes", "typical", "slowest", "stacks"})
    EXPECT_THAT(full, HasSubstr("<section id=\"" + id));
  const std::string empty = analysis::to_html({.verdict = "Nothing ran."}, "t.hvt");
  EXPECT_THAT(empty, HasSubstr("<h1>Nothing ran.</h1>"));
  EXPECT_THAT(empty, Not(HasSubstr("<section")));
}

TEST_F(WhyPage, SaysWhatTheSlowestAreComparedWith) {
  using why::Ranking;
  why::Explanation answer = slow_query();
  answer.baseline_p50 = 1ms;
  answer.baseline_p99 = 2ms;
  for (const auto& [ranking, lead] :
       {std::pair(Ranking::kBeyondTypical, ">What the slowest took beyond a typical one: 397 ms."),
        {Ranking::kBeyondQuick, ">Most are slow. What the slowest took beyond a quick one: 397 ms."},
        {Ranking::kBeyondBaseline, "p50 1.00 ms and p99 2.00 ms. What the slowest took beyond it: 397 ms."},
        {Ranking::kTotal, ">None stands out, so this is all that the slowest took: 397 ms."}}) {
    answer.ranking = ranking;
    EXPECT_THAT(analysis::to_html(answer, "t.hvt"), HasSubstr(lead));
  }
}

TEST_F(WhyPage, DrawsEachThingWhereItsTimeSays) {
  NEEDS_PROGRAM("chromium");
  // In percent of the element around them: the outlier's mark, the waterfall's bars and the flame's boxes.
  EXPECT_EQ(ask_browser(slow_query(), "t.hvt", R"((() => {
      const part = (pixels, whole) => Math.round(100 * pixels / box(whole).width);
      const span = e => part(box(e).left - box(e.parentNode).left, e.parentNode) + "+" + part(box(e).width, e.parentNode);
      const mark = all(".plot a")[0];
      return [mark.style.left, page.querySelector(mark.hash).querySelector("b").innerText,
              ...all(".fall tbody tr").map(row => row.cells[0].innerText + " " + row.cells[1].innerText + " " +
                                                  row.cells[2].innerText + " " + span(row.querySelector("path"))),
              ...all(".flame .f0, .f1, .f2, .f3").map(e => e.innerText + " " + span(e))].join("\n");
    })())"),
            "32.5%\n400 ms\n"
            "db1 postgres 812 runs 0+25\n"
            "db1 postgres 812 waits for walwriter 799 25+75\n"
            "db1 walwriter 799 waits for qemu 7288 25+75\n"
            "host qemu 7288 holds it* 25+75\n"
            "main 0+100\nfsync 0+75\nparse 75+25");
}

TEST_F(WhyPage, HostileTextStaysTextAndInsideThePage) {
  NEEDS_PROGRAM("chromium");
  const std::string hostile = "\"'></title><img src=x onerror=f()>{}&lt;\xff\x1b\u202e" +
                              std::string(1, '\0') + std::string(100'000, 'W');
  const why::Explanation answer = slow_query(hostile);
  const std::string html = analysis::to_html(answer, hostile);
  EXPECT_EQ(html, valid_utf8(html));
  EXPECT_LT(html.size(), 40'000U);
  // The elements and their attributes are those of a harmless page, and nothing makes it scroll sideways.
  const std::string shape = R"(all("*").map(e => e.tagName + e.getAttributeNames()).join() +
                               (page.documentElement.scrollWidth > page.documentElement.clientWidth))";
  const std::string harmless = ask_browser(slow_query(), "t.hvt", shape);
  ASSERT_THAT(harmless, testing::EndsWith("false"));
  EXPECT_EQ(ask_browser(answer, hostile, shape), harmless);
  // The answer comes back as HTML.
  EXPECT_THAT(
      ask_browser(answer, hostile, R"(all("dd")[0].innerText)"),
      testing::StartsWith("UPDATE t\n\tSET a = '&lt;b&gt;' WHERE b &lt; 1 &amp;&amp; c\"'&gt;&lt;/title&gt;"
                          "&lt;img src=x onerror=f()&gt;{}&amp;lt;\ufffd\\u001b\\u202e\\u0000WWW"));
}

TEST_F(WhyPage, StaysSmallWithLongPathsAndManyStacks) {
  why::Explanation answer = slow_query();
  why::SlowSlice& slice = answer.slowest.front();
  slice.path.clear();
  // Half of the steps are the slice's own, and the others are of 2,000 threads.
  for (int step = 0; step < 4000; ++step) {
    const why::NamedThread other{"host", "worker", Pid{1}, Tid{step}};
    slice.path.push_back(
        {slice.start + step * 100us, 100us, 0, slice.thread, Kind::kRunning, "postgres", "runs"});
    if (step % 2 == 1)
      slice.path.back() = {
          slice.start + step * 100us, 100us, 1, other, Kind::kTimer, "worker", "sleeps", {slice.thread}};
    answer.stacks.push_back({std::vector<std::string>(200, "f" + std::to_string(step % 100)), 1s});
  }
  answer.slowest.resize(25, why::SlowSlice(slice));
  const std::string html = analysis::to_html(answer, "t.hvt");
  EXPECT_LT(html.size(), 150'000U);
  const std::string half = R"(</td><td class="note">2,000</td><td>200 ms)";
  EXPECT_THAT(html, HasSubstr("running" + half));
  EXPECT_THAT(html, HasSubstr("all else</td><td>" + half));
  EXPECT_THAT(html, HasSubstr("The other 5 are in"));
}

}  // namespace
}  // namespace hvtrace::test
