// A firmware and its reader take turns on a region that something else may scribble on.
#include <array>

#include "base/error.hpp"
#include "dsp/ring_reader.hpp"
#include "fuzz/memory_file.hpp"
#include "fuzz/target.hpp"

namespace hvtrace::fuzz {
namespace {

constexpr uint32_t kWords = 256;

enum class Action : uint8_t { kWrite, kPoll, kBoot, kDrain, kAsk, kAttach, kScribble, kReseal, kCount };
struct Turn {
  Action action;
  uint8_t small;
  uint16_t event;
  uint32_t word;
};

class Bench {
 public:
  explicit Bench(uint32_t clock_bits) {
    static constexpr std::array kEvents{"instant a:b n:int f:float", "counter a:c value"};
    config_ = {mapping_.get(), kWords * 4,     "dsp",
               kEvents.data(), kEvents.size(), [] { return uint64_t{1} << 33; },
               1000,           clock_bits};
    hvt_dsp_init(&firmware_, &config_);
    attach();
  }

  void take(const Turn& step) {
    std::array<uint32_t, HVT_DSP_MAX_VALUES> values{};
    values.fill(step.word);
    volatile hvt_dsp_region& header = region_.header();
    const auto action = static_cast<Action>(raw(step.action) % raw(Action::kCount));
    undisturbed_ &= action < Action::kAttach;
    if (action == Action::kWrite) {
      stored_ += hvt_dsp_write(&firmware_, step.event % 2U, values.data(),
                               step.small % (HVT_DSP_MAX_VALUES + 1)) != 0
                     ? 1U
                     : 0U;
    }
    if (action == Action::kPoll) hvt_dsp_poll(&firmware_);
    if (action == Action::kBoot) hvt_dsp_init(&firmware_, &config_);
    if (action == Action::kDrain) drain();
    if (action == Action::kAsk && reader_ && !reader_->answer()) reader_->ask();
    if (action == Action::kAttach) attach();
    if (action == Action::kScribble) reinterpret_cast<uint32_t*>(mapping_.get())[step.small] = step.word;
    if (action == Action::kReseal) header.seal = hvt_dsp_seal(header.head, header.produced, header.boot);
  }

  void finish() {
    drain();
    require(!undisturbed_ || (read_ == stored_ && read_ + lost_ == firmware_.produced),
            "every record is read or counted");
  }

 private:
  void attach() {
    reader_.reset();
    description_ = dsp::Description::read(region_);
    if (description_) reader_ = dsp::RingReader::attach(region_, *description_, dsp::RingReader::From::kBoot);
    for (size_t i = 0; description_ && i < description_->events.size(); ++i)
      dsp::EventType::define(nullptr, description_->events[i]);
  }

  void drain() {
    if (!reader_) return;
    const dsp::Drained drained = reader_->drain();
    for (const dsp::RingRecord& record : drained.records) {
      require(record.event < description_->events.size(), "a record's event has been described");
      lost_ += record.lost_before;
    }
    read_ += drained.records.size();
    lost_ += drained.lost_after;
  }

  MemoryFile file_{std::string(size_t{kWords} * 4, 0)};
  Mapping mapping_ = map_shared(file_.fd(), size_t{kWords} * 4);
  hvt_dsp_config config_{};
  hvt_dsp firmware_{};
  dsp::Region region_{file_.path()};
  std::optional<dsp::Description> description_;
  std::optional<dsp::RingReader> reader_;
  bool undisturbed_ = true;
  uint64_t stored_ = 0;
  uint64_t read_ = 0;
  uint64_t lost_ = 0;
};

void fuzz_dsp_ring(std::string_view bytes) {
  Input input(bytes);
  Bench bench(8U + input.take<uint8_t>() % 57U);
  while (!input.empty()) bench.take(input.take<Turn>());
  bench.finish();
}

Seeds seeds_for_dsp_ring() {
  std::string steps = bytes_of(Turn{Action::kAsk});
  for (uint8_t i = 0; i < 16; ++i) steps += bytes_of(Turn{Action::kWrite, i, i, i});
  steps += bytes_of(Turn{Action::kBoot}, Turn{Action::kAsk}, Turn{Action::kDrain}, Turn{Action::kWrite});
  const uint8_t head = offsetof(hvt_dsp_region, head) / 4;
  return {bytes_of(uint8_t{24}) + steps,
          bytes_of(uint8_t{56}) + steps +
              bytes_of(Turn{Action::kScribble, head, 0, 150}, Turn{Action::kReseal}, Turn{Action::kDrain},
                       Turn{Action::kAttach})};
}

}  // namespace

const Target kDspRing{"dsp", fuzz_dsp_ring, seeds_for_dsp_ring};

}  // namespace hvtrace::fuzz
