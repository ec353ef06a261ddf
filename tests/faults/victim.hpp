// A process that a trial kills, stops and starves.
#pragma once

#include <sched.h>

#include <thread>

#include "base/handles.hpp"
#include "base/units.hpp"

namespace hvtrace::test {

// A keeper is not the test's child, so the process is held by a descriptor, and no signal can reach another
// that has got its id. Each call does nothing once the process has ended.
class Victim {
 public:
  explicit Victim(Pid pid);
  Victim(const Victim&) = delete;
  Victim& operator=(const Victim&) = delete;
  // Kills it, and waits.
  ~Victim();

  void signal(int number) const;
  bool ends_within(Nanos limit) const;
  // Only root can take a process out of SCHED_IDLE again. For others it only shares the spinning thread's
  // CPU.
  void starve();
  void feed();

 private:
  void schedule(int policy, const cpu_set_t& cpus) const;

  Pid pid_;
  Fd handle_;
  std::jthread spinner_;
};

}  // namespace hvtrace::test
