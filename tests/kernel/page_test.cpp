// The host's decoder for the pages that a guest passes on.
#include <gmock/gmock.h>

#include <random>

#include "base/error.hpp"
#include "kernel/pages.hpp"
#include "sources/kernel/page_decoder.hpp"

namespace hvtrace::test {
namespace {

constexpr LocalSourceId kGuestKernel{3};

// Of thread 42. A signed short, two bytes of padding, and a string that lies after its locator.
std::string entry_of(uint16_t type, int16_t number, std::string text) {
  const auto length = static_cast<uint16_t>(text.size() + 1);
  text.resize((size_t{length} + 3) / 4 * 4);
  return packed(type, uint16_t{0}, int32_t{42}, number, uint16_t{0}, uint16_t{16}, length) + text;
}

class GuestPages : public testing::Test {
 protected:
  GuestPages() {
    define({kGuestKernel,
            7,
            true,
            LocalSchemaId{5},
            {{8, 2, FieldStorage::kSigned}, {12, 4, FieldStorage::kLocated, true}}});
    define({kGuestKernel, 8});
  }
  void define(wire::Layout layout) {
    wire::Report report = std::move(layout);
    decoder.translate(report);
  }
  Chunk decode(std::string bytes, LocalSourceId source = kGuestKernel) {
    wire::Report report =
        wire::decode_reports(wire::encode(wire::Pages{source, {}, std::move(bytes), 9})).at(0);
    decoder.translate(report);
    return std::get<wire::Records>(report).chunk;
  }
  void expect(uint64_t time, int16_t number, std::string_view text) {
    expected.append(Ticks{time}, {Tid{42}, LocalSchemaId{5}}, std::array<Value, 2>{number, text});
  }

  PageDecoder decoder;
  Chunk expected;
};

TEST_F(GuestPages, EveryKindOfItemKeepsTheTime) {
  const std::string long_text(700, 'x');
  const std::string discarded = item_header(29, 3) + packed(uint32_t{8}, uint32_t{0});
  const Chunk chunk = decode(
      page_of(1000, item_of(1, entry_of(7, -2, "eight ch")) + discarded +
                        item_of(2, entry_of(8, 0, "passed over")) + item_header(30, 4) + packed(uint32_t{2}) +
                        item_of(0, entry_of(7, 3, long_text)) + item_header(31, 6) + packed(uint32_t{8}) +
                        item_of(1, entry_of(7, 4, "")) + item_header(29, 0) + "junk") +
      page_of(uint64_t{1} << 40, item_of(5, entry_of(7, 5, "next page"))));
  expect(1001, -2, "eight ch");
  expect(1010 + (2 << 27), 3, long_text);
  expect((8 << 27) + 7, 4, "");
  expect((uint64_t{1} << 40) + 5, 5, "next page");
  EXPECT_EQ(chunk.words, expected.words);
  EXPECT_EQ(chunk.count, 4U);
  EXPECT_EQ(chunk.lost, 9U);
}

TEST_F(GuestPages, WhatCannotBeDecodedIsCountedButAbsent) {
  const std::string good = item_of(0, entry_of(7, 1, "good"));
  expect(0, 1, "good");
  for (const std::string& bad :
       {item_of(0, entry_of(9, 0, "unknown type")), item_of(0, entry_of(7, 0, "cut short").substr(0, 20)),
        item_of(0, entry_of(7, 0, "").substr(0, 12)), item_of(0, "four"), item_header(28, 0),
        item_header(30, 0), item_header(0, 0) + packed(uint32_t{0}), item_header(0, 0) + packed(UINT32_MAX),
        std::string("x")}) {
    const Chunk chunk = decode(page_of(0, good + bad));
    EXPECT_EQ(chunk.words, expected.words);
    EXPECT_EQ(chunk.count, 2U);
  }
  EXPECT_THAT(decode(page_of(0, good), LocalSourceId{4}).words, testing::IsEmpty());
  define({LocalSourceId{4}, 8});
  EXPECT_THAT(decode(page_of(0, good), LocalSourceId{4}).words, testing::IsEmpty());
}

TEST_F(GuestPages, ImpossibleMessagesBreakTheProtocol) {
  EXPECT_THROW(decode("short"), ProtocolError);
  EXPECT_THROW(decode(page_of(0, "12345678").substr(0, 20)), ProtocolError);
  EXPECT_THROW(decode(page_of(0, std::string(PageDecoder::kMaxPagesBytes, 1))), ProtocolError);
  for (const wire::Slot slot : {wire::Slot{8, 3}, {8, 0}, {8, 16}, {8, 2, FieldStorage::kLocated}})
    EXPECT_THROW(define({kGuestKernel, 1, true, {}, {slot}}), ProtocolError);
  EXPECT_THROW(define({kGuestKernel, 1, true, {}, std::vector<wire::Slot>(65, {8, 1})}), ProtocolError);
  const auto define_many = [&](uint16_t step) {
    for (int i = 0; i < 2000; ++i)
      define({kGuestKernel, static_cast<uint16_t>(i * step), true, {}, std::vector<wire::Slot>(64, {8, 1})});
  };
  EXPECT_NO_THROW(define_many(0));
  EXPECT_THROW(define_many(1), ProtocolError);
}

TEST(EntryLayout, BothWaysOfDecodingAgreeAndStayInProportion) {
  std::mt19937 random(1);
  const auto below = [&](size_t limit) { return static_cast<uint32_t>(random() % limit); };
  int decoded = 0;
  for (int round = 0; round < 3000; ++round) {
    std::vector<wire::Slot> slots(below(round % 10 == 0 ? 65 : 6));
    for (wire::Slot& slot : slots) {
      slot = {below(40), 4, FieldStorage{static_cast<uint8_t>(below(5))}, below(2) == 0};
      if (slot.storage <= FieldStorage::kSigned) slot.size = 1U << below(4);
      if (slot.storage == FieldStorage::kInline) slot.size = below(20);
    }
    std::string entry(below(600), 0);
    for (char& byte : entry) byte = static_cast<char>(below(4) == 0 ? below(256) : 0);
    const EntryLayout layout(slots);
    std::vector<Value> values;
    Chunk direct;
    Chunk by_values;
    if (layout.decode(entry, values)) by_values.append(Ticks{1}, {tid_of_entry(entry)}, values);
    decoded += layout.append(entry, Ticks{1}, {}, direct) ? 1 : 0;
    ASSERT_EQ(direct.words, by_values.words);
    ASSERT_LE(direct.words.size(), kHeaderWords + 2 * slots.size() + entry.size() / 4);
  }
  EXPECT_GT(decoded, 500);
  EXPECT_LT(decoded, 2900);
}

}  // namespace
}  // namespace hvtrace::test
