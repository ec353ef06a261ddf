#include "ring_reader.hpp"

#include <algorithm>
#include <atomic>
#include <random>

#include "follower.hpp"

namespace hvtrace::dsp {
namespace {

// With no sealed count to go by, a record that claims a longer gap is garbage that passed its check.
constexpr uint32_t kMaxUnsealedGap = 1U << 16;
constexpr uint32_t kBootMask = 15;

void fence() { std::atomic_thread_fence(std::memory_order_seq_cst); }

}  // namespace

RingReader::State RingReader::read_state() const {
  const volatile hvt_dsp_region& header = region_->header();
  State state{};
  for (int attempt = 0; attempt < 4 && !state.sealed; ++attempt) {
    state = {header.head, header.produced, Boot{header.boot}, false};
    state.sealed = header.seal == hvt_dsp_seal(state.head, state.produced, raw(state.boot));
  }
  fence();
  return state;
}

std::optional<RingReader> RingReader::attach(const Region& region, const Description& description,
                                             From from) {
  RingReader reader(region, description);
  volatile hvt_dsp_region& header = region.header();
  const State state = reader.read_state();
  if (!state.sealed || header.magic != HVT_DSP_MAGIC) return std::nullopt;
  if (from == From::kNow || header.reader != 0 || state.head > description.ring_words) {
    reader.tail_ = state.head;
    reader.next_sequence_ = state.produced;
    reader.boot_ = state.boot;
  }
  reader.mark_ = std::random_device{}() | 1;
  // Far from what an earlier reader asked, whose answer may still come.
  reader.request_ = reader.mark_;
  header.tail = reader.tail_;
  fence();
  header.reader = reader.mark_;
  return reader;
}

bool RingReader::attached() const {
  fence();
  return region_->header().magic == HVT_DSP_MAGIC && region_->header().reader == mark_;
}

// Returns the words that the record at tail_ takes, or 0 if there is none.
size_t RingReader::decode(const uint32_t* words, size_t available, const State& state, Drained& out) {
  const uint32_t first_value = description_->clock_bits > 32 ? 4 : 3;
  const uint32_t event = words[0] % HVT_DSP_MAX_EVENTS;
  const uint32_t size = first_value + (words[0] >> HVT_DSP_COUNT_SHIFT & HVT_DSP_MAX_VALUES);
  if (size > available || event >= description_->events.size() ||
      hvt_dsp_header(tail_, words, size) != words[0])
    return 0;
  const uint32_t gap = words[1] - next_sequence_;
  if (gap >= (state.sealed ? state.produced - next_sequence_ : kMaxUnsealedGap)) return 0;

  next_sequence_ = words[1] + 1;
  boot_ = Boot{raw(boot_) + (((words[0] >> HVT_DSP_BOOT_SHIFT) - raw(boot_)) & kBootMask)};
  RingRecord& record = out.records.emplace_back(
      RingRecord{gap, event, boot_, Ticks{words[2] | (first_value == 4 ? uint64_t{words[3]} << 32 : 0)}});
  std::copy(words + first_value, words + size, record.values.begin());
  return size;
}

Drained RingReader::drain() {
  const State state = read_state();
  const uint32_t ring_words = description_->ring_words;
  const bool plausible = state.head - tail_ <= ring_words;
  std::vector<uint32_t> copy(plausible ? state.head - tail_ : 0);
  const volatile uint32_t* ring = region_->body() + description_->text_words;
  for (uint32_t i = 0; i < copy.size(); ++i) copy[i] = ring[(tail_ + i) & (ring_words - 1)];
  // After the copy: it may be of a ring that was being rebuilt.
  if (!attached()) return {};

  Drained drained;
  for (size_t at = 0; at < copy.size();) {
    size_t taken = decode(&copy[at], copy.size() - at, state, drained);
    if (taken == 0) {
      // The head itself may be the garbage.
      if (!state.sealed) break;
      taken = 1;
      ++drained.garbage_words;
    }
    at += taken;
    tail_ += static_cast<uint32_t>(taken);
  }
  if (state.sealed) {
    // Garbage in `tail` made the firmware write over what was unread.
    if (!plausible) drained.garbage_words = ring_words;
    tail_ = state.head;
    drained.lost_after = state.produced - std::exchange(next_sequence_, state.produced);
    boot_ = state.boot;
  }
  region_->header().tail = tail_;
  return drained;
}

void RingReader::ask() {
  if (!attached()) return;
  asked_ = machine_now();
  fence();
  region_->header().request = ++request_;
  fence();
}

std::optional<Answer> RingReader::answer() {
  const volatile hvt_dsp_region& header = region_->header();
  if (!asked_ || header.answer != request_) return std::nullopt;
  fence();
  // The firmware leaves these alone until the next request.
  const uint32_t low = header.answer_ticks[0];
  const uint32_t high = header.answer_ticks[1];
  const uint32_t boot = header.answer_boot;
  const Answer given{*asked_, Ticks{low | uint64_t{high} << 32}, machine_now(), Boot{boot}};
  asked_.reset();
  const bool sealed = header.answer_seal == hvt_dsp_seal(low, high, boot ^ request_);
  return sealed && attached() ? std::optional(given) : std::nullopt;
}

}  // namespace hvtrace::dsp
