// Which guests a session's start waits for, and what became of those that it went on without.
#pragma once

#include "recorder/vm_pool.hpp"

namespace hvtrace {

// A guest that is missing from a session never stops the others from being recorded. It makes the command
// fail if the user named it, and it was not timed within seconds, did not confirm within a minute, refused,
// or never joined. Guests are looked up by name each time, because one may be removed at any moment.
class RollCall {
 public:
  // Before the guests are asked.
  RollCall(Merger& merger, const SessionConfig& config);

  // Waits until each guest has confirmed, or shows no progress. Throws Error for a refusal by a guest that
  // the session's options single out, since one of those is then likely to be wrong.
  Task<> await(EventLoop& loop, std::vector<std::string> guests, VmPool::SlowGuests slow);
  // After that, waits until the report is settled, and throws its failure.
  Task<> insist(EventLoop& loop);
  // Tells the user and the trace of the guests that are missing.
  void announce();

  // When the last guest that is recording confirmed. This and `start` are on the host's continuous clock.
  Nanos ready_at() const;
  // How late a guest joins is counted from then.
  void count_from(Nanos start) { start_ = start; }
  StartReport report(bool last);

 private:
  struct Absentee {
    std::string name;
    std::string reason;     // A whole message, which begins with the name.
    bool needed = false;    // The session fails if it never joins,
    bool too_late = false;  // and now even if it does.
    bool announced = false;
    std::optional<Nanos> joined{};
  };

  bool is_singled_out(const std::string& name) const;
  Nanos worth_waiting_until(const std::string& name) const;
  void note_if_absent(const std::string& name, const VmPool::SlowGuests& slow);
  void update(Absentee& absentee) const;

  Merger& merger_;
  wire::Start request_;
  bool names_vms_;
  Nanos began_;  // On the absolute clock.
  Nanos start_{};
  std::vector<std::string> guests_;
  std::vector<Absentee> absentees_;
};

}  // namespace hvtrace
