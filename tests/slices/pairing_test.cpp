// Which begin an end belongs to, on streams whose truth is known.
#include <gmock/gmock.h>

#include <random>

#include "query/slice_sink.hpp"
#include "slices/stream.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {
namespace {

using testing::ElementsAre;

struct Pairing {
  explicit Pairing(const std::string& text, size_t hold_bytes = 0)
      : spec(query::parse_slice(text)), sink({spec}, trace, hold_bytes) {}

  SchemaId probe(const query::SliceSpec::Edge& edge) {
    return in.define(edge.events.front().event, {"id", std::string(query::kFrameField)});
  }
  // As in "+1 +2 -2 -unwound".
  std::string outline() {
    in.finish();
    EXPECT_EQ(trace.inconsistencies(), "");
    std::string text;
    for (const Record& record : trace.find("slice:*")) {
      text += std::string(text.empty() ? "" : " ") + (record.kind == EventKind::kBegin ? "+" : "-");
      const auto missed = record.texts.find("missed_end");
      text += missed != record.texts.end() ? missed->second : std::to_string(record.numbers.at("id"));
    }
    return text;
  }

  query::SliceSpec spec;
  Trace trace;
  query::SliceSink sink;
  HandStream in{sink};
};

TEST(SlicePairing, EveryReturnEndsItsOwnCallWhateverWasMissed) {
  for (uint32_t seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    Pairing pairing("f=uprobe:/bin/x:f");
    const SchemaId enter = pairing.probe(pairing.spec.begin);
    const SchemaId leave = pairing.probe(pairing.spec.end);
    std::array<std::vector<int>, 3> stacks;
    const auto pointer_at = [](size_t depth) { return 100'000 - 48 * depth; };
    size_t returns = 0;
    for (int step = 0; step < 500; ++step) {
      const auto tid = static_cast<int32_t>(random() % 3 + 1);
      const auto cpu = static_cast<uint32_t>(random() % 2);
      std::vector<int>& stack = stacks.at(static_cast<size_t>(tid - 1));
      const auto choice = random() % 10;
      if (choice < 5 || stack.empty()) {
        pairing.in.write(step * 1us, enter, tid, {step, pointer_at(stack.size())}, cpu);
        stack.push_back(step);
      } else if (choice < 9) {
        pairing.in.write(step * 1us, leave, tid, {stack.back(), pointer_at(stack.size() - 1) + 8}, cpu);
        stack.pop_back();
        ++returns;
      } else {
        stack.resize(random() % stack.size());
      }
      if (random() % 20 == 0) pairing.in.settle();
    }
    pairing.outline();
    // A reader pairs each end with the innermost open begin of its thread.
    std::map<Tid, std::vector<int64_t>> open;
    for (const Record& record : pairing.trace.records) {
      std::vector<int64_t>& begins = open[record.tid];
      if (record.kind == EventKind::kBegin) {
        begins.push_back(record.numbers.at("id"));
        continue;
      }
      ASSERT_FALSE(begins.empty()) << seed;
      if (!record.texts.contains("missed_end")) {
        ASSERT_EQ(record.numbers.at("id"), begins.back()) << seed;
        --returns;
      }
      begins.pop_back();
    }
    EXPECT_EQ(returns, 0U) << seed;
  }
}

TEST(SlicePairing, AnInterruptsStackDoesNotUnwindTheThreads) {
  Pairing pairing("f=kprobe:f");
  const SchemaId enter = pairing.probe(pairing.spec.begin);
  const SchemaId leave = pairing.probe(pairing.spec.end);
  pairing.in.write(1us, enter, 7, {1, 0x13000});
  pairing.in.write(2us, enter, 7, {2, 0x93000});
  pairing.in.write(3us, leave, 7, {2, 0x93008});
  pairing.in.write(4us, leave, 7, {1, 0x13008});
  EXPECT_EQ(pairing.outline(), "+1 +2 -2 -1");
}

TEST(SlicePairing, AReturnWithNoEntryIsCountedAndEndsNothing) {
  Pairing pairing("f=uprobe:/bin/x:f");
  const SchemaId enter = pairing.probe(pairing.spec.begin);
  const SchemaId leave = pairing.probe(pairing.spec.end);
  pairing.in.write(1us, enter, 7, {1, 900});
  pairing.in.write(2us, leave, 7, {2, 808});
  pairing.in.write(3us, leave, 7, {1, 908});
  EXPECT_EQ(pairing.outline(), "+1 -1");
  EXPECT_EQ(pairing.trace.status("host/kernel").ledger, (Ledger{.produced = 3, .written = 2, .filtered = 1}));
}

TEST(SlicePairing, AStaticProbeNestsOnlyDeeperInTheStack) {
  Pairing pairing("q=usdt:/bin/x:start..done");
  const SchemaId start = pairing.probe(pairing.spec.begin);
  const SchemaId done = pairing.probe(pairing.spec.end);
  pairing.in.write(1us, start, 7, {1, 900});
  pairing.in.write(2us, start, 7, {2, 900});
  pairing.in.write(3us, start, 7, {3, 800});
  pairing.in.write(4us, done, 7, {3, 760});
  pairing.in.write(5us, start, 7, {4, 800});
  pairing.in.write(6us, done, 7, {2, 900});
  EXPECT_EQ(pairing.outline(), "+1 -began again +2 +3 -3 +4 -unwound -2");
}

TEST(SlicePairing, EventsNestOnlyIfAskedTo) {
  for (const bool nests : {false, true}) {
    Pairing pairing(nests ? "s=event:a:in..a:out nest=yes" : "s=event:a:in..a:out");
    const SchemaId in = pairing.in.define("a:in", {"id"});
    const SchemaId out = pairing.in.define("a:out", {"id"});
    pairing.in.write(1us, in, 7, {1});
    pairing.in.write(2us, in, 7, {2});
    pairing.in.write(3us, out, 8, {9});
    pairing.in.write(4us, out, 7, {2}, 1);
    pairing.in.write(5us, out, 7, {1});
    EXPECT_EQ(pairing.outline(), nests ? "+1 +2 -2 -1" : "+1 -began again +2 -2");
    EXPECT_EQ(pairing.trace.find("a:*").size(), 5U);
  }
}

TEST(SlicePairing, ALossAmongItsEventsDoesNotJoinTwoSlices) {
  Pairing pairing("s=event:a:in..a:out");
  const SchemaId lost = pairing.in.define(marker_schemas().at(raw(Marker::kLost)));
  const SchemaId in = pairing.in.define("a:in", {"id"});
  const SchemaId out = pairing.in.define("a:out", {"id"});
  pairing.in.write(1us, in, 7, {1});
  pairing.in.write(2us, lost, -1, {5, "buffer full"}, 1);
  pairing.in.write(3us, out, 7, {1});
  pairing.in.write(4us, in, 7, {2});
  pairing.in.write(5us, lost, -1, {2, "buffer full"});
  pairing.in.write(6us, out, 7, {3});
  EXPECT_EQ(pairing.outline(), "+1 -1 +2 -records were lost");
}

TEST(SlicePairing, EndlessBeginsAreBounded) {
  Pairing pairing("s=event:a:in..a:out nest=yes");
  const SchemaId in = pairing.in.define("a:in", {"id"});
  for (int i = 0; i < 5000; ++i) pairing.in.write(i * 1us, in, 7, {i});
  pairing.outline();
  EXPECT_GE(pairing.trace.find("slice:s", EventKind::kEnd).size(), 5000U - 2048);
}

TEST(SlicePairing, AKeyMakesSpansInTheirPlacesOrDeferred) {
  for (const size_t hold_bytes : {size_t{0}, size_t{10'000}, query::SliceSink::kHoldBytesForFiles}) {
    std::mt19937 random(1);
    Pairing pairing("s=event:a:in..a:out key=id..of", hold_bytes);
    const SchemaId in = pairing.in.define("a:in", {"id"});
    const SchemaId out = pairing.in.define("a:out", {"of", "step"});
    std::map<int, int> open;
    std::map<Nanos, Nanos> truth;
    for (int step = 0; step < 3000; ++step) {
      const auto id = static_cast<int>(random() % 40);
      if (random() % 2 == 0) {
        pairing.in.write(step * 1us, in, 7, {id});
        open[id] = step;
      } else {
        pairing.in.write(step * 1us, out, 8, {id, step}, 1);
        if (const auto begun = open.extract(id)) truth[begun.mapped() * 1us] = step * 1us;
      }
      if (random() % 10 == 0) pairing.in.settle();
    }
    pairing.in.finish();
    std::map<Nanos, Nanos> spans;
    uint64_t deferred = 0;
    for (const Record& span : pairing.trace.find("slice:s", EventKind::kSpan)) {
      spans[span.time] = span.end();
      deferred += span.route == Route::kDeferred ? 1 : 0;
      EXPECT_EQ(span.end(), span.numbers.at("step") * 1us);
    }
    EXPECT_EQ(spans, truth);
    const uint64_t all = 3000 + truth.size();
    EXPECT_EQ(pairing.trace.status("host/kernel").ledger,
              (Ledger{.produced = all, .written = all, .deferred = deferred}));
    EXPECT_EQ(deferred == 0, hold_bytes == query::SliceSink::kHoldBytesForFiles);
    EXPECT_TRUE(deferred > 0 || pairing.trace.inconsistencies().empty());
  }
}

TEST(SlicePairing, FieldsCanBeChosenAndRenamed) {
  Pairing pairing("s=event:a:in..a:out id=n result=r");
  pairing.in.write(1us, pairing.in.define("a:in", {"n", "other"}), 7, {1, 2});
  pairing.in.write(2us, pairing.in.define("a:out", {"r", "other"}), 7, {3, 4});
  pairing.in.finish();
  const std::vector<Record> slice = pairing.trace.find("slice:s");
  ASSERT_EQ(slice.size(), 2U);
  EXPECT_THAT(slice[0].numbers, ElementsAre(testing::Pair("id", 1)));
  EXPECT_THAT(slice[1].numbers, ElementsAre(testing::Pair("result", 3)));
}

}  // namespace
}  // namespace hvtrace::test
