// The host's end of the ring and the mailbox of <hvtrace/dsp.h>.
#pragma once

#include <array>

#include "base/units.hpp"
#include "description.hpp"

namespace hvtrace::dsp {

// Counts the firmware's starts. Ticks of different boots are unrelated.
enum class Boot : uint32_t {};

struct RingRecord {
  uint32_t lost_before = 0;
  uint32_t event = 0;
  Boot boot{};
  Ticks ticks{};
  std::array<uint32_t, HVT_DSP_MAX_VALUES> values{};  // 0 where the firmware gave none.
};

struct Drained {
  std::vector<RingRecord> records;
  uint32_t lost_after = 0;
  uint32_t garbage_words = 0;
};

// The counter read `ticks` between the two times.
struct Answer {
  Nanos asked;
  Ticks ticks;
  Nanos seen;
  Boot boot;
};

// One thread at a time. It writes to the region only while that still bears its mark, so never to memory that
// has been put to other use.
class RingReader {
 public:
  enum class From : uint8_t { kNow, kBoot };

  // Nothing if the firmware is in the middle of a change; try again. kBoot also reads what a firmware wrote
  // before any host came, if none has.
  static std::optional<RingReader> attach(const Region& region, const Description& description, From from);

  // False for good once the firmware has rebuilt the region, or something has overwritten it.
  bool attached() const;
  Boot boot() const { return boot_; }
  Drained drain();

  // Withdraws the last request, and makes a new one.
  void ask();
  bool answered() const { return asked_ && region_->header().answer == request_; }
  // Once for each request. Every record with earlier ticks is in the ring by then.
  std::optional<Answer> answer();

 private:
  struct State {
    uint32_t head;
    uint32_t produced;
    Boot boot;
    bool sealed;  // Otherwise half written, or garbage.
  };

  RingReader(const Region& region, const Description& description)
      : region_(&region), description_(&description) {}

  State read_state() const;
  size_t decode(const uint32_t* words, size_t available, const State& state, Drained& out);

  const Region* region_;
  const Description* description_;
  uint32_t mark_ = 0;
  uint32_t tail_ = 0;
  uint32_t next_sequence_ = 0;
  Boot boot_{};
  uint32_t request_ = 0;
  std::optional<Nanos> asked_;
};

}  // namespace hvtrace::dsp
