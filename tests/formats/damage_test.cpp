// All that can be read of a damaged file is kept, and the rest is told.
#include "files/samples.hpp"
#include "formats/fixture.hpp"

namespace hvtrace::test {
namespace {

class Damage : public Formats {
 protected:
  static constexpr int64_t kRecords = 60'000;

  // Record number n is at n microseconds, and says so.
  void make_whole() {
    std::string lines;
    for (int64_t n = 0; n < kRecords; ++n) {
      lines.append(R"({"name":"a:b","pid":1,"tid":1,"ts":)").append(std::to_string(n * 1000));
      lines.append(R"(,"args":{"n":)").append(std::to_string(n)).append("}}\n");
    }
    import_text(lines);
    output("mv t.hvt whole.hvt");
  }
  // The share that was read, of which none may be wrong.
  double share_read(const std::string& input) {
    const std::vector<Record> records = import(input).find("a:b");
    EXPECT_THAT(said, HasSubstr("warning")) << input;
    EXPECT_EQ(std::count_if(records.begin(), records.end(),
                            [](const Record& one) { return one.time != one.numbers.at("n") * 1us; }),
              0)
        << input;
    return static_cast<double>(records.size()) / kRecords;
  }
};

TEST_F(Damage, AFileThatIsCutKeepsWhatIsBeforeTheCut) {
  make_whole();
  output(
      "hvtrace export whole.hvt -o a.pftrace -o a.json -o a.fxt -o a.csv -o a.jsonl && gzip -k a.json && "
      "hvtrace export whole.hvt --no-compress -o plain.pftrace");
  for (const std::string file :
       {"a.pftrace", "plain.pftrace", "a.json", "a.json.gz", "a.fxt", "a.csv", "a.jsonl"}) {
    const std::string whole = contents(file);
    put("cut", whole.substr(0, whole.size() * 7 / 10 + 3));
    EXPECT_NEAR(share_read("cut"), 0.7, 0.03) << file;
  }
}

TEST_F(Damage, PerfettosPacketsAfterAHoleAreRead) {
  make_whole();
  output("hvtrace export whole.hvt --no-compress -o a.pftrace");
  std::string bytes = contents("a.pftrace");
  bytes.replace(bytes.size() / 2, 4096, 4096, '\0');
  put("holed", bytes);
  const double share = share_read("holed");
  EXPECT_GT(share, 0.99);
  EXPECT_LT(share, 1.0);
}

TEST_F(Damage, CtfPacketsBesideADamagedOneAreRead) {
  make_whole();
  output("hvtrace export whole.hvt -o a.ctf");
  const std::string stream = "a.ctf/" + output("ls -S a.ctf | head -n 1 | tr -d '\\n'");
  const std::string whole = contents(stream);
  put(stream, whole.substr(0, whole.size() * 7 / 10 + 3));
  EXPECT_NEAR(share_read("a.ctf"), 0.7, 0.01);
  put(stream, std::string(whole).replace(0, 4, "oops"));
  EXPECT_GT(share_read("a.ctf"), 0.5);
}

TEST_F(Damage, ATraceDatThatIsCutInAPageKeepsItsWholeEvents) {
  const auto tick = [](uint32_t n) { return u32({3 | 100 << 5, 7, 9, n}); };
  const std::string whole = trace_dat_of("demo", {event_format("tick", 7, format_field("u32 n", 8, 4))},
                                         "9 app\n", "", u64({1000, 48}) + tick(1) + tick(2) + tick(3));
  EXPECT_THAT(times_of(import_text(whole.substr(0, 4096 + 16 + 40)).find("demo:tick")),
              ElementsAre(1100ns, 1200ns));
  EXPECT_THAT(said, HasSubstr("cut short"));
}

}  // namespace
}  // namespace hvtrace::test
