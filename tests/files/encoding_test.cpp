// The short cuts in printing, in Perfetto's messages and in decoding, against the plain ways.
#include <gtest/gtest.h>

#include <protozero/pbf_writer.hpp>
#include <random>

#include "export/perfetto/message.hpp"
#include "export/quick_text.hpp"
#include "file/column_decoder.hpp"

namespace hvtrace::test {
namespace {

// Around every power of 2 and of 10, and some of every width.
std::vector<uint64_t> telling_numbers() {
  std::vector<uint64_t> numbers;
  std::mt19937_64 random(1);
  uint64_t power_of_ten = 1;
  for (int bit = 0; bit < 64; ++bit, power_of_ten *= 10) {
    for (const uint64_t edge : {uint64_t{1} << bit, power_of_ten, -power_of_ten, random() >> bit}) {
      numbers.insert(numbers.end(), {edge - 1, edge, edge + 1});
    }
  }
  return numbers;
}

TEST(LinePrinter, PrintsNumbersAsTheLibraryDoes) {
  for (const uint64_t number : telling_numbers()) {
    const auto with_sign = static_cast<int64_t>(number);
    const std::string nanos = std::to_string(number / 4 % 1'000'000'000 + 1'000'000'000);
    ByteBuffer out;
    LinePrinter line(out, 8, 0);
    (line << number << ' ' << with_sign << ' ').seconds(Nanos{number / 4});
    line.done();
    ASSERT_EQ(out.view(), std::to_string(number) + " " + std::to_string(with_sign) + " " +
                              std::to_string(number / 4 / 1'000'000'000) + "." + nanos.substr(1));
  }
}

TEST(PerfettoMessage, IsWhatTheLibraryWrites) {
  ByteBuffer got;
  std::string expected;
  for (const uint64_t number : telling_numbers()) {
    const auto tag = static_cast<perfetto::Tag>(1 + number % 3000);
    const std::string text(number % 20'000 >> number % 11, 'x');
    {
      perfetto::Cursor cursor(got);
      perfetto::Message outer(cursor, tag);
      outer.add_integer(tag, number);
      perfetto::Message(outer, 2).add_bytes(3, text);
    }
    protozero::pbf_writer root(expected);
    protozero::pbf_writer outer(root, tag);
    outer.add_uint64(tag, number);
    protozero::pbf_writer(outer, 2).add_bytes(3, text);
  }
  EXPECT_TRUE(got.view() == expected);
}

TEST(ColumnDecoder, GivesTheSameEventsInPiecesOfAnySize) {
  Catalog catalog;
  const Schema schema{
      "t", "e", {}, {{"comm", FieldType::kString}, {"pid"}, {"n"}, {"s", FieldType::kString}}};
  for (const Definition& definition :
       std::vector<Definition>{MachineInfo{}, SourceInfo{}, LaneInfo{}, SchemaInfo{{}, schema}}) {
    catalog.apply(definition);
  }
  EventBuffer written;
  for (const uint64_t number : telling_numbers()) {
    const uint64_t pid = number % 23;
    const std::string comm(pid, static_cast<char>('a' + pid));
    const std::string text(written.size() % 50 == 49 ? kMaxStringBytes : number % 19, 's');
    written.push({Nanos{written.size() * written.size()}},
                 std::array<Value, 4>{comm.c_str(), pid, number, text.c_str()});
  }
  hvt::ColumnEncoder encoder(catalog);
  ASSERT_EQ(encoder.add(written.events()), written.size());
  std::string content;
  for (const std::string_view part : encoder.parts()) content += part;

  for (const size_t piece_records : {1U, 7U, 300U, 10'000U}) {
    std::span<const Event> expected = written.events();
    hvt::DecodedBlock piece;
    for (hvt::ColumnDecoder decoder(encoder.header(), content, catalog); !decoder.done();) {
      ASSERT_TRUE(decoder.next(piece, piece_records));
      ASSERT_LE(piece.events.size(), std::min(piece_records, expected.size()));
      for (const Event& event : piece.events) {
        ASSERT_EQ(event.time, expected[0].time);
        ASSERT_TRUE(std::ranges::equal(std::span(event.payload, event.payload_words),
                                       std::span(expected[0].payload, expected[0].payload_words)));
        expected = expected.subspan(1);
      }
    }
    EXPECT_TRUE(expected.empty());
  }
}

}  // namespace
}  // namespace hvtrace::test
