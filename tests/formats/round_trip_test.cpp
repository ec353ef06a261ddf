// A random trace goes out to each format and comes back with all that the format can hold.
#include <nlohmann/json.hpp>
#include <random>

#include "base/text.hpp"
#include "formats/fixture.hpp"

namespace hvtrace::test {
namespace {

// Makes JSON lines: a host and a guest, each with a kernel, two threads and a device.
class RandomTrace {
 public:
  explicit RandomTrace(uint64_t seed) : random_(seed) {
    now_ = std::array<int64_t, 3>{0, -40'000, 1'700'000'000'000'000'001}[seed % 3];
    for (int step = 0; step < 400; ++step) add_any();
    for (auto& [key, open] : open_) {
      while (!open.empty()) end_slice(key.first, key.second);
    }
  }

  const std::string& lines() const { return lines_; }

 private:
  int64_t below(uint64_t limit) { return static_cast<int64_t>(random_() % limit); }

  Json arguments() {
    static const Words kTexts{"", "plain", "a,b;\"c\"\\", "=1+1", "two\nlines", "größe 😀", "123"};
    return {{"whole", static_cast<int64_t>(random_())},
            {"real", static_cast<double>(below(1000)) + 0.125},
            {"flag", below(2) == 0},
            {"text", kTexts[random_() % kTexts.size()]}};
  }

  Json start(const std::string& machine, const char* source, const char* kind, const std::string& name) {
    return {{"ts", now_ += 1 + below(999)},
            {"err", machine == "host" ? 0 : 1 + below(5000)},
            {"machine", machine},
            {"source", source},
            {"kind", kind},
            {"name", name}};
  }
  void add(Json record, const Json& more) {
    record.update(more);
    lines_.append(record.dump()).append("\n");
  }
  void add_on_thread(const std::string& machine, int tid, const char* kind, const std::string& name,
                     Json more) {
    more.update({{"pid", 10}, {"tid", tid}});
    add(start(machine, "app", kind, name), more);
  }
  void end_slice(const std::string& machine, int tid) {
    Words& open = open_[{machine, tid}];
    add_on_thread(machine, tid, "end", open.back(), {{"args", {{"result", below(100)}}}});
    open.pop_back();
  }

  void add_any() {
    const std::string machine = below(2) == 0 ? "host" : "vm";
    const int tid = 10 + static_cast<int>(below(2));
    Words& open = open_[{machine, tid}];
    const int64_t choice = below(9);
    if (choice < 2) {
      open.push_back("app:step" + std::to_string(below(3)));
      Json more{{"args", arguments()}};
      if (choice == 0) more["flow"] = 1 + below(20);
      add_on_thread(machine, tid, "begin", open.back(), more);
    } else if (choice < 4 && !open.empty()) {
      end_slice(machine, tid);
    } else if (choice < 5) {
      add_on_thread(machine, tid, "instant", "app:note, \"quoted\"", {{"args", arguments()}});
    } else if (choice == 5) {
      add_on_thread(machine, tid, "counter", "app:depth", {{"args", {{"value", below(1000) - 500}}}});
    } else if (choice == 6) {
      add(start(machine, "gpu", "span", "gpu:job"),
          {{"lane", "queue"}, {"dur", 1 + below(20'000)}, {"flow", 1 + below(20)}, {"args", arguments()}});
    } else {
      add(start(machine, "kernel", "instant", "demo:tick"),
          {{"cpu", below(2)}, {"pid", 10}, {"tid", tid}, {"args", {{"n", below(1000)}}}});
    }
  }

  std::mt19937_64 random_;
  int64_t now_ = 0;
  std::map<std::pair<std::string, int>, Words> open_;
  std::string lines_;
};

class RoundTrip : public Formats, public testing::WithParamInterface<uint64_t> {
 protected:
  void SetUp() override {
    import_text(RandomTrace(GetParam()).lines());
    output("mv t.hvt first.hvt");
  }

  std::vector<Json> records_in(const std::string& file) {
    const std::string lines = output("hvtrace dump --format jsonl " + file);
    std::vector<Json> records;
    for (const std::string_view line : split(lines, "\n")) records.push_back(Json::parse(line));
    return records;
  }

  // `lose` takes from the records what the format cannot hold.
  void expect_same_through(const std::string& file, const std::function<void(std::vector<Json>&)>& lose) {
    output("hvtrace export first.hvt -o " + file);
    import(file);
    std::vector<Json> before = records_in("first.hvt");
    std::vector<Json> after = records_in("t.hvt");
    ASSERT_GE(before.size(), 400U);
    lose(before);
    lose(after);
    for (size_t i = 0; i < std::min(before.size(), after.size()); ++i)
      ASSERT_EQ(before[i].dump(), after[i].dump()) << file;
    EXPECT_EQ(before.size(), after.size()) << file;
  }
};

TEST_P(RoundTrip, OurOwnFormatsHoldEverything) {
  for (const char* file : {"a.hvt", "a.jsonl", "a.csv"}) expect_same_through(file, [](std::vector<Json>&) {});
}

TEST_P(RoundTrip, CtfHoldsEverythingButBooleans) {
  expect_same_through("a.ctf", [](std::vector<Json>& records) {
    for (Json& record : records) {
      Json& flag = record["args"]["flag"];
      if (flag.is_boolean()) flag = flag.get<bool>() ? 1 : 0;
    }
  });
}

// They have one machine, and threads in place of CPUs and queues.
TEST_P(RoundTrip, ChromeJsonAndFxtHoldAllButPlaces) {
  for (const char* file : {"a.json", "a.fxt"}) {
    expect_same_through(file, [](std::vector<Json>& records) {
      for (Json& record : records) {
        const bool is_hosts_thread = record["name"].get<std::string>().starts_with("app:") &&
                                     record["err"] == 0 && record["kind"] != "counter";
        for (const char* key : {"machine", "source", "cpu", "lane"}) record.erase(key);
        if (is_hosts_thread) continue;
        record.erase("pid");
        record.erase("tid");
      }
    });
  }
}

// It has no spans, only begins and ends. A track has a name but no source, and a counter has no thread.
TEST_P(RoundTrip, PerfettoHoldsAllButSources) {
  expect_same_through("a.pftrace", [](std::vector<Json>& records) {
    std::vector<Json> ends;
    for (Json& record : records) {
      record.erase("source");
      record.erase("lane");
      if (record["name"] == "demo:tick") record.erase("err");
      if (record["kind"] == "counter") record.erase("tid");
      if (record["name"] == "gpu:job" && record["kind"] == "end") record = {{"ts", record["ts"]}};
      if (record.value("kind", "") != "span") continue;
      ends.push_back({{"ts", record["ts"].get<int64_t>() + record["dur"].get<int64_t>()}});
      record["kind"] = "begin";
      record.erase("dur");
    }
    records.insert(records.end(), ends.begin(), ends.end());
    std::sort(records.begin(), records.end(), [](const Json& a, const Json& b) {
      return std::pair(a["ts"].get<int64_t>(), a.size()) < std::pair(b["ts"].get<int64_t>(), b.size());
    });
  });
  // A bundle of the kernel's events has one bound, which is the widest of theirs.
  const std::vector<Record> before = Trace(folder / "first.hvt").find("demo:tick");
  const std::vector<Record> after = Trace(folder / "t.hvt").find("demo:tick");
  ASSERT_EQ(before.size(), after.size());
  for (size_t i = 0; i < before.size(); ++i) {
    EXPECT_GE(after[i].error, before[i].error);
    EXPECT_LE(after[i].error, before[i].machine == "host" ? 0us : 5us);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RoundTrip, testing::Range<uint64_t>(0, 6));

}  // namespace
}  // namespace hvtrace::test
