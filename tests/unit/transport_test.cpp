// Rings, messages and frames.
#include <fcntl.h>
#include <gtest/gtest.h>

#include <random>
#include <thread>

#include "base/error.hpp"
#include "ring/ring_writer.hpp"
#include "sources/programs/arena_reader.hpp"
#include "wire/frame.hpp"

namespace hvtrace {
namespace {

class Ring : public testing::Test {
 protected:
  bool write(uint64_t number, std::string_view text = {}) {
    const std::array values{hvt_uint(number), hvt_bytes(text.data(), text.size())};
    return writer.write(Ticks{number}, {}, {{}, 2, 0b10}, values.data());
  }
  void drain() {
    for (reader.look(); reader.pending();) chunks.push_back(reader.take());
  }

  Arena arena = Arena::create(kMinRingBytes).value();
  RingWriter writer{arena.control(0), arena.ring(0)};
  RingReader reader{arena, 0};
  std::vector<Chunk> chunks;
};

TEST_F(Ring, AFullRingDropsWholeRecordsAndCountsThem) {
  for (uint64_t i = 0; i < 200; ++i) EXPECT_EQ(write(i), i < 128);
  drain();
  ASSERT_EQ(chunks.size(), 1U);
  EXPECT_EQ(chunks[0].count, 128U);
  EXPECT_EQ(chunks[0].lost, 72U);
  EXPECT_TRUE(write(200));
}

TEST_F(Ring, ARacingReaderGetsEveryRecordWholeOrCounted) {
  constexpr uint64_t kRecords = 200'000;
  const std::string text(40, 'x');
  std::thread racer([&] {
    for (uint64_t i = 1; i <= kRecords; ++i) write(i, std::string_view(text).substr(0, i % 41));
  });
  uint64_t accounted = 0;
  uint64_t last = 0;
  uint64_t broken = 0;
  while (accounted < kRecords) {
    drain();
    for (const Chunk& chunk : std::exchange(chunks, {})) {
      accounted += chunk.count + chunk.lost;
      for (size_t at = 0; at < chunk.words.size(); at += RecordHeader::unpack(chunk.words[at + 1]).words) {
        const Word* record = &chunk.words[at];
        const std::string_view tail(reinterpret_cast<const char*>(record + 4), record[3]);
        broken += record[0] <= std::exchange(last, record[0]) || record[2] != last ||
                  tail != text.substr(0, last % 41);
      }
    }
  }
  racer.join();
  EXPECT_EQ(accounted, kRecords);
  EXPECT_EQ(broken, 0U);
}

TEST_F(Ring, AnImpossiblePositionIsRefused) {
  arena.control(0).published = RingPosition{100'000, 1};
  EXPECT_THROW(drain(), ProtocolError);
}

TEST_F(Ring, ABusyWriterHoldsTheWatermarkAtItsLastRecord) {
  arena.header().lanes = 1;
  const Reporter ignore = [](const wire::Report&) {};
  ArenaReader collector(Arena::attach(Fd{::dup(arena.fd().get())}, kMinRingBytes).value(), {},
                        Translator(Namespaces(kNoPid)), ignore);
  EXPECT_EQ(collector.drain_up_to(1s), 1s - 100us);
  write(raw(as_ticks(1500ms)));
  arena.control(0).busy = 1;
  EXPECT_EQ(collector.drain_up_to(2s), 1500ms);
  arena.control(0).busy = 0;
  EXPECT_EQ(collector.drain_up_to(3s), 3s - 100us);
}

TEST_F(Ring, MemoryThatCouldShrinkIsRefused) {
  Fd unsealed{::memfd_create("test", 0)};
  ASSERT_EQ(::ftruncate(unsealed.get(), ::lseek(arena.fd().get(), 0, SEEK_END)), 0);
  EXPECT_FALSE(Arena::attach(std::move(unsealed), kMinRingBytes));
  EXPECT_NE(::ftruncate(arena.fd().get(), 0), 0);
}

TEST(Messages, HaveTheDocumentedBytes) {
  EXPECT_EQ(wire::encode(wire::Request{wire::Flush{300}}), "\x1a\x03\x08\xac\x02");
  EXPECT_EQ(wire::encode(wire::Request{wire::Stop{}}), std::string("\x32\x00", 2));
}

TEST(Messages, FieldsAndTypesOfALaterVersionAreSkipped) {
  const auto requests = wire::decode_requests(
      "\xfa\x07\x01x"
      "\x1a\x05\x08\x07\x7a\x01y");
  ASSERT_EQ(requests.size(), 1U);
  EXPECT_EQ(std::get<wire::Flush>(requests[0]).round, 7U);
}

TEST(Messages, DamageIsAnErrorOrAnotherMessage) {
  const Schema schema{"c", "n", EventKind::kInstant, {{"f", FieldType::kUint, {{1, "one"}}}}};
  const std::string whole =
      wire::encode(wire::Report{wire::SchemaAdded{LocalSourceId{3}, LocalSchemaId{4}, schema}});
  EXPECT_EQ(std::get<wire::SchemaAdded>(wire::decode_reports(whole).at(0)).schema, schema);
  for (size_t size = 1; size < whole.size(); ++size)
    EXPECT_THROW(wire::decode_reports(whole.substr(0, size)), ProtocolError);
  std::string wrong_enum = wire::encode(wire::Report{wire::SourceEnded{{}, Ending::kDied}});
  wrong_enum.end()[-3] = 99;  // An empty reason follows.
  EXPECT_THROW(wire::decode_reports(wrong_enum), ProtocolError);
}

TEST(Messages, RepeatedNumbersComeBack) {
  const wire::Start start{.users = {Uid{0}, Uid{1000}}, .cpus = {0, 3, 200}};
  EXPECT_EQ(std::get<wire::Start>(wire::decode_requests(wire::encode(wire::Request{start})).at(0)), start);
}

TEST(Messages, AFrameOfEmptyOnesIsRefusedBeforeItFillsMemory) {
  std::string bytes = wire::encode(wire::Report{wire::Stopped{}});
  while (bytes.size() < wire::kMaxFrameBytes) bytes += bytes;
  EXPECT_THROW(wire::decode_reports(bytes), ProtocolError);
}

std::vector<uint64_t> numbers_in(wire::FrameDecoder& decoder, Nanos now) {
  std::vector<uint64_t> numbers;
  while (const auto frame = decoder.next(now)) numbers.push_back(frame->number);
  return numbers;
}

TEST(Frames, AreFoundAmongNoiseHoweverTheBytesArrive) {
  std::mt19937 random(1);
  std::string stream;
  std::vector<uint64_t> intact;
  for (uint64_t number = 1; number <= 500; ++number) {
    for (size_t left = random() % 40; left > 0; --left)
      stream += random() % 4 == 0 ? '\xf7' : static_cast<char>(random());
    std::string frame = wire::encode_frame({{}, number, std::string(random() % 300, '\xf7')});
    if (random() % 5 == 0) {
      frame[random() % frame.size()] ^= 1;
    } else {
      intact.push_back(number);
    }
    stream += frame;
  }
  wire::FrameDecoder decoder;
  std::vector<uint64_t> found;
  for (size_t at = 0, size = 0; at < stream.size(); at += size) {
    size = random() % 100;
    decoder.feed(std::string_view(stream).substr(at, size));
    for (const uint64_t number : numbers_in(decoder, 0s)) found.push_back(number);
  }
  EXPECT_EQ(found, intact);
}

TEST(Frames, ASenderThatFellSilentInAFrameIsGivenUpOn) {
  wire::FrameDecoder decoder;
  decoder.feed(wire::encode_frame({{}, 1, std::string(100'000, 'x')}).substr(0, 500));
  decoder.feed(wire::encode_frame({{}, 2, "hello"}));
  EXPECT_TRUE(numbers_in(decoder, 0s).empty());
  EXPECT_EQ(numbers_in(decoder, wire::FrameDecoder::kPatience), std::vector<uint64_t>{2});
}

}  // namespace
}  // namespace hvtrace
