// One recording of a host and a guest, all of real processes, with the faults of a plan.
#pragma once

#include <list>
#include <memory>

#include "faults/judge.hpp"
#include "faults/own_counts.hpp"
#include "faults/plan.hpp"
#include "faults/victim.hpp"
#include "support/service.hpp"

namespace hvtrace::test {

// The guest is a real agent on a Unix socket, with programs of its own.
class Trial {
 public:
  explicit Trial(Plan plan) : plan_(std::move(plan)), programs_(plan_.programs.size()) {}

  // Throws Error if a process that was not killed fails, crashes or hangs.
  Evidence run();
  // All that the processes printed.
  std::string log();
  const TempFolder& folder() const { return folder_; }

 private:
  struct Program {
    Mapping counts;
    std::optional<Background> process;
    std::optional<Victim> victim;

    uint64_t sum_of(std::atomic<uint64_t> ThreadCounts::*count) const;
  };

  Words hvtrace(const Words& arguments) const;
  Words environment() const { return service_ ? service_->environment() : Words{}; }
  void start_agent();
  void start_recording();
  void start_program(size_t index);
  std::optional<Victim>& victim_of(const Step& step);
  void take(const Step& step);
  void end_recording();
  void check_survivors();

  Plan plan_;
  TempFolder folder_;
  std::optional<Service> service_;
  std::list<Background> agents_;
  std::optional<Background> recorder_;
  std::optional<Background> snapshot_;
  std::string host_socket_;
  std::string said_;
  // These come last, so that every process is dead, and not just stopped, before anyone waits for it.
  std::vector<Program> programs_;
  std::optional<Victim> service_victim_;
  std::optional<Victim> keeper_victim_;
  std::optional<Victim> agent_victim_;
};

}  // namespace hvtrace::test
