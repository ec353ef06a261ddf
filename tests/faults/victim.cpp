#include "faults/victim.hpp"

#include <poll.h>
#include <sys/syscall.h>

#include <csignal>

#include "base/error.hpp"
#include "base/files.hpp"

namespace hvtrace::test {
namespace {

cpu_set_t own_cpus() {
  cpu_set_t cpus;
  if (::sched_getaffinity(0, sizeof cpus, &cpus) != 0) throw_errno("cannot tell the test's CPUs");
  return cpus;
}

}  // namespace

Victim::Victim(Pid pid) : pid_(pid), handle_(static_cast<int>(::syscall(SYS_pidfd_open, raw(pid), 0))) {
  if (!handle_) throw_errno("cannot hold process " + std::to_string(raw(pid)));
}

Victim::~Victim() {
  feed();
  signal(SIGKILL);
  ends_within(60s);
}

void Victim::signal(int number) const { ::syscall(SYS_pidfd_send_signal, handle_.get(), number, nullptr, 0); }

bool Victim::ends_within(Nanos limit) const {
  pollfd ended{handle_.get(), POLLIN, 0};
  return TEMP_FAILURE_RETRY(::poll(&ended, 1, static_cast<int>(limit / 1ms))) > 0;
}

void Victim::schedule(int policy, const cpu_set_t& cpus) const {
  if (ends_within(0s)) return;
  const sched_param none{};
  for (const std::string& thread : list_folder("/proc/" + std::to_string(raw(pid_)) + "/task")) {
    ::sched_setaffinity(std::stoi(thread), sizeof cpus, &cpus);
    if (::geteuid() == 0) ::sched_setscheduler(std::stoi(thread), policy, &none);
  }
}

void Victim::starve() {
  cpu_set_t one = own_cpus();
  for (size_t cpu = 0; CPU_COUNT(&one) > 1; ++cpu) CPU_CLR(cpu, &one);
  schedule(SCHED_IDLE, one);
  spinner_ = std::jthread([one](const std::stop_token& stop) {
    ::sched_setaffinity(0, sizeof one, &one);
    while (!stop.stop_requested()) {
    }
  });
}

void Victim::feed() {
  if (!spinner_.joinable()) return;
  // The second time is for a thread that was started meanwhile, by one that still starved.
  for (int time = 0; time < 2; ++time) schedule(SCHED_OTHER, own_cpus());
  spinner_ = {};
}

}  // namespace hvtrace::test
