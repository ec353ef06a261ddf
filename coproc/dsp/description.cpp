#include "description.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <list>

#include "base/error.hpp"
#include "base/text.hpp"

namespace hvtrace::dsp {
namespace {

// 1 KiB for each event.
constexpr uint32_t kMaxTextWords = 256 * HVT_DSP_MAX_EVENTS;
constexpr uint32_t kMaxRingWords = 1U << 26;
// The most that the SDK takes.
constexpr uint32_t kMaxDriftPpm = 200'000;

// In the order of hvt_kind and hvt_type. A word has no room for those left empty.
constexpr std::array<std::string_view, 5> kKinds{"instant", "begin", "end", "", "counter"};
constexpr std::array<std::string_view, 8> kTypes{"int", "uint", "float", "bool", "", "", "address", "flow"};

template <class Enum, size_t Size>
std::optional<Enum> look_up(const std::array<std::string_view, Size>& names, std::string_view name) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (name.empty() || found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

std::vector<std::string> read_strings(const volatile uint32_t* text, uint32_t words) {
  std::vector<std::string> strings;
  std::string partial;
  for (uint32_t i = 0; i < words; ++i) {
    uint32_t word = text[i];
    const bool last = word >> 24 == 0;
    for (; (word & 0xff) != 0; word >>= 8) partial += static_cast<char>(word & 0xff);
    if (last) strings.push_back(std::exchange(partial, {}));
  }
  return strings;
}

}  // namespace

std::optional<Description> Description::read(Region& region) {
  const auto refuse = [&](const std::string& why) { throw Error("'" + region.spec() + "' " + why); };
  const volatile hvt_dsp_region& header = region.header();
  if (header.magic == __builtin_bswap32(HVT_DSP_MAGIC)) refuse("is big-endian; only little-endian is read");
  if (header.magic != HVT_DSP_MAGIC) return std::nullopt;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (const uint32_t version = header.version; version != HVT_DSP_VERSION) {
    refuse("has layout " + std::to_string(version) +
           "; build the firmware with this release's <hvtrace/dsp.h>");
  }
  Description found{header.rate_hz, header.clock_bits, header.max_drift_ppm, header.text_words,
                    header.ring_words};
  if (found.rate_hz == 0 || found.clock_bits < 8 || found.clock_bits > 64 ||
      found.max_drift_ppm > kMaxDriftPpm || found.text_words > kMaxTextWords ||
      !std::has_single_bit(found.ring_words) || found.ring_words < HVT_DSP_MIN_RING_WORDS ||
      found.ring_words > kMaxRingWords) {
    refuse("has an impossible clock or size; check hvt_dsp_config, and what else writes to that memory");
  }
  if (!region.reach(uint64_t{found.text_words} + found.ring_words)) {
    refuse("ends before its ring does; give the firmware only memory that the host can map");
  }
  found.events = read_strings(region.body(), found.text_words);
  if (found.events.empty() || found.events.size() > HVT_DSP_MAX_EVENTS + 1) {
    refuse("has garbage for its names; check what else writes to that memory");
  }
  found.name = found.events.front().empty() ? "DSP" : found.events.front();
  found.events.erase(found.events.begin());
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (region.header().magic != HVT_DSP_MAGIC) return std::nullopt;
  return found;
}

EventType EventType::define(hvt_source* source, const std::string& line) {
  const std::vector<std::string_view> words = split(line, " \t");
  if (words.size() < 2 || words.size() > 2 + HVT_DSP_MAX_VALUES) return {};
  const std::optional<hvt_kind> kind = look_up<hvt_kind>(kKinds, words[0]);
  const size_t colon = words[1].find(':');
  if (!kind || colon == std::string_view::npos) return {};

  EventType type;
  std::list<std::string> names;
  std::vector<hvt_field> fields;
  for (size_t i = 2; i < words.size(); ++i) {
    const size_t mark = words[i].find(':');
    const std::optional<hvt_type> field =
        mark == std::string_view::npos ? HVT_TYPE_UINT : look_up<hvt_type>(kTypes, words[i].substr(mark + 1));
    if (!field) return {};
    fields.push_back({names.emplace_back(words[i].substr(0, mark)).c_str(), *field});
    type.fields.push_back(*field);
  }
  const std::string category(words[1].substr(0, colon));
  const std::string name(words[1].substr(colon + 1));
  const hvt_event_desc desc{sizeof desc, category.c_str(), name.c_str(), *kind, fields.data(), fields.size()};
  type.event = hvt_event_define(source, &desc);
  return type;
}

}  // namespace hvtrace::dsp
