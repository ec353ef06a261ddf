#include <gtest/gtest.h>

#include <protozero/pbf_writer.hpp>

#include "base/files.hpp"
#include "export/json_text.hpp"
#include "export/perfetto/message.hpp"
#include "export/quick_text.hpp"
#include "export/text_sink.hpp"
#include "record/batch_builder.hpp"

namespace hvtrace::test {
namespace {

TEST(QuickText, PrintsAStringAsItIsOnlyIfNoByteNeedsEscaping) {
  for (size_t length = 1; length <= 17; ++length) {
    for (size_t at = 0; at < length; ++at) {
      for (int byte = 0; byte < 256; ++byte) {
        // What follows the string is a source's to choose.
        std::string padded = std::string(length, 'a') + std::string(8, static_cast<char>(byte * 7));
        padded[at] = static_cast<char>(byte);
        const std::string_view text(padded.data(), length);
        const bool plain = byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
        ByteBuffer out;
        std::array<Word, 4> words{};
        std::memcpy(words.data(), padded.data(), padded.size());
        LinePrinter line(out, 1, sizeof words);
        ASSERT_EQ(line.quoted_if_plain(words.data(), length), plain) << length << " " << at << " " << byte;
        line.done();
        ASSERT_EQ(out.view(), plain ? json_string(text) : "");
      }
    }
  }
}

TEST(QuickText, PrintsNumbersAtTheirLimits) {
  ByteBuffer out;
  LinePrinter line(out, 16, 0);
  line << INT64_MIN << ' ' << int64_t{-1} << ' ' << uint64_t{UINT32_MAX} + 1 << ' ' << UINT64_MAX << ' ';
  line.seconds(-5ns);
  line.done();
  EXPECT_EQ(out.view(), "-9223372036854775808 -1 4294967296 18446744073709551615 -0.000000005");
}

TEST(TextSink, KeepsApartThreadsAndSymbolsThatItRemembersInOnePlace) {
  const TempFolder folder;
  TextSink text(OutputFile(folder / "out"), TextFormat::kText);
  BatchBuilder sink(text);
  const Field state{"state", FieldType::kInt, {{1, "A"}, {2, "B"}}, true};
  for (const Definition& definition : std::vector<Definition>{
           MachineInfo{{}, "h"}, MachineInfo{MachineId{1}, "g"}, SourceInfo{{}, {}, "k"},
           SourceInfo{SourceId{1}, MachineId{1}, "k"}, LaneInfo{}, LaneInfo{LaneId{1}, SourceId{1}},
           SchemaInfo{{}, {"", "e", EventKind::kInstant, {state}}}}) {
    sink.define(definition);
  }
  std::string expected;
  for (Word value = 0; value < 600; ++value) {
    const auto guest = static_cast<uint32_t>(value % 2);
    const int32_t tid = value % 3 == 0 ? 1 : 1025;
    // Each is named anew now and then.
    const std::string name = std::to_string(guest) + "v" + std::to_string(value / 60);
    for (const Tid named : {Tid{1}, Tid{1025}}) {
      if (value % 60 < 2) sink.define(ThreadInfo{MachineId{guest}, {named, Pid{1}, name}});
    }
    const Word slot = value % 200;
    const Event event{0ns, 0ns, &slot, LaneId{guest}, {}, Tid{tid}, 1};
    sink.write({&event, 1});
    expected += std::string("0.000000000 ") + (guest == 1 ? "g/k " : "h/k ") + name + "-" +
                std::to_string(tid) + " e state=" + state.symbol_for(slot).value_or(std::to_string(slot)) +
                "\n";
  }
  sink.finish();
  EXPECT_EQ(read_file(folder / "out"), expected);
}

TEST(PerfettoMessage, IsWhatProtozeroWritesAtEveryWidthOfLength) {
  for (const size_t size : {0U, 100U, 110U, 125U, 126U, 127U, 128U, 16'370U, 16'384U, 3'000'000U}) {
    const std::string text(size, 'x');
    ByteBuffer ours;
    std::string theirs;
    {
      perfetto::Cursor top(ours);
      protozero::pbf_writer their_top(theirs);
      perfetto::Message outer(top, 327);
      protozero::pbf_writer their_outer(their_top, 327);
      outer.add_integer(1, int32_t{-1});
      their_outer.add_int32(1, -1);
      outer.add_double(44, 0.5);
      their_outer.add_double(44, 0.5);
      perfetto::Message(outer, 2).add_bytes(3, text);
      protozero::pbf_writer(their_outer, 2).add_string(3, text);
    }
    EXPECT_TRUE(ours.view() == theirs) << size;
  }
}

}  // namespace
}  // namespace hvtrace::test
