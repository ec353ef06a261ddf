// One firmware's ring as a source with its own clock.
#pragma once

#include <mutex>

#include "follower.hpp"
#include "ring_reader.hpp"

namespace hvtrace::dsp {

// A request always stands in the mailbox, so even a firmware that only answers when it writes gives a sample
// with each burst of records. A flush adds quick round trips, which are the tight ones.
//
// The main thread and the source's callbacks take turns under mutex_.
class RingSource {
 public:
  // `from` holds for a recording that is on already. Later ones start with what is written then.
  RingSource(Region& region, Description description, RingReader::From from);

  // Takes in what is new, then waits a little. False once the region holds another firmware, which needs
  // another source.
  bool poll();

 private:
  // What went wrong in one recording.
  struct Troubles {
    uint64_t lost = 0;
    uint64_t garbage_words = 0;
    uint64_t rebuilds = 0;
    uint64_t silences = 0;
  };
  struct Seen {
    Ticks ticks;
    Nanos time;
  };

  void enable(hvt_source* source);
  void flush();
  void disable();

  bool attach();
  bool take_in();
  void drain();
  void write(const RingRecord& record);
  void count_lost(uint32_t count);
  void enter(Boot boot);
  void sample_past_newest();
  void watch_silence(bool answered);

  Region& region_;
  const Description description_;

  std::mutex mutex_;
  hvt_source* source_ = nullptr;  // Set while a recording is on.
  hvt_lane* lane_ = nullptr;
  std::vector<EventType> types_;
  std::optional<RingReader> reader_;
  RingReader::From from_;
  bool replaced_ = false;
  bool catching_up_ = false;       // The records are older than the source's place in the recording.
  std::optional<Boot> boot_;       // Whose counter the SDK is following.
  std::optional<Seen> unsampled_;  // The newest record, until a sample has been put after it.
  Nanos previous_flush_{};
  Nanos last_answer_{};
  bool silent_ = false;
  Troubles troubles_;

  OwnedSource registration_;  // Last, so that its callbacks end before the rest does.
};

// Waits for a firmware to set the region up, and follows it and each that takes its place.
class RingFollower final : public Follower {
 public:
  // Throws Error.
  explicit RingFollower(const std::string& spec);
  ~RingFollower() override;

  void step() override;

 private:
  Region region_;
  std::optional<RingSource> source_;
  bool found_ = false;
  std::string last_problem_;
};

}  // namespace hvtrace::dsp
