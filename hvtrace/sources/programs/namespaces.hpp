// What a local source's thread ids and times mean to the collector, which may be in other namespaces.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "base/units.hpp"

namespace hvtrace {

class Namespaces {
 public:
  // While the process lives. With kNoPid, ids and times are taken as they are.
  explicit Namespaces(Pid pid);

  Pid pid() const { return pid_; }
  bool has_other_pids() const { return nested_; }
  // How far its continuous clock is ahead of ours.
  Nanos time_offset() const { return time_offset_; }

  // Our id for a thread that is known to be the process's own. Otherwise kNoTid.
  Tid own_thread(Tid claimed);
  // Also for a thread that has ended, but never for one that is seen to be another process's.
  Tid thread_of_record(Tid claimed);
  // A source gets only so many look-ups in a round.
  void begin_round();

 private:
  // In system calls, roughly.
  static constexpr int kBudget = 20'000;

  bool has_thread(Tid tid) const;
  bool pid_was_reused();
  void scan_threads();
  Tid look_up(Tid claimed);

  Pid pid_;
  std::string start_time_;
  std::optional<bool> reused_;              // As of this round.
  std::unordered_map<Tid, Tid> looked_up_;  // Likewise.
  bool nested_ = false;
  Nanos time_offset_{};
  std::unordered_map<Tid, Tid> ours_by_theirs_;
  int budget_ = kBudget;
};

// A time that cannot be one comes out far in the future, where the merger rejects it.
inline Ticks without_offset(Ticks time, Nanos offset) { return Ticks{raw(time) - raw(as_ticks(offset))}; }

}  // namespace hvtrace
