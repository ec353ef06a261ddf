#include "faults/trial.hpp"

#include <fcntl.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/unix_socket.hpp"

namespace hvtrace::test {
namespace {

constexpr Nanos kTrialPatience = 90s;

void insist(bool holds, const std::string& otherwise) {
  if (!holds) throw Error(otherwise);
}

}  // namespace

uint64_t Trial::Program::sum_of(std::atomic<uint64_t> ThreadCounts::*count) const {
  uint64_t sum = 0;
  if (!counts) return sum;
  for (const ThreadCounts& thread : *reinterpret_cast<const OwnCounts*>(counts.get())) sum += thread.*count;
  return sum;
}

Words Trial::hvtrace(const Words& arguments) const {
  return Words{"env", "-C", folder_.path(), built("bin/hvtrace")} + arguments;
}

void Trial::start_agent() {
  agent_victim_.reset();
  Background& agent =
      agents_.emplace_back(Words{built("bin/hvtrace-agent"), "--listen", "unix:" + folder_ / "agent",
                                 "--source-socket", folder_ / "sources"});
  agent_victim_.emplace(agent.process().pid());
}

void Trial::start_recording() {
  if (plan_.setup != Setup::kStandalone)
    service_victim_.emplace(service_.emplace().program().process().pid());
  const Words options =
      Words{"--no-kernel", "-e", "app:*", "--vm", "guest=unix:" + folder_ / "agent", "-o", "trace.hvt"} +
      plan_.options;
  if (plan_.setup == Setup::kSession) {
    const Finished started = test::run(hvtrace(Words{"start", "trial"} + options), environment());
    insist(started.status == 0, "the session did not start: " + started.errors);
    const auto status = nlohmann::json::parse(service_->hvtrace({"status", "--json"}).output);
    keeper_victim_.emplace(Pid{status.at("sessions").at(0).at("pid").get<int32_t>()});
    host_socket_ = service_->folder() / "run/service.sock";
    return;
  }
  // Its command starts once all is enabled, tells where programs are to connect, and ends with it.
  const Words command{
      "--", "setpriv", "--pdeathsig", "KILL", "sh", "-c", "echo $HVTRACE_SOCKET >socket; exec sleep 600"};
  recorder_.emplace(hvtrace(Words{"record"} + options + command), environment());
  keeper_victim_.emplace(recorder_->process().pid());
  eventually([&] { return !read_line(folder_ / "socket").empty() || keeper_victim_->ends_within(0s); });
  host_socket_ = read_line(folder_ / "socket");
  insist(!host_socket_.empty(), "the recording did not start");
}

void Trial::start_program(size_t index) {
  const ProgramPlan& wanted = plan_.programs[index];
  Program& program = programs_[index];
  const std::string file = folder_ / ("counts-" + std::to_string(index));
  write_file(file, std::string(sizeof(OwnCounts), '\0'));
  program.counts = map_shared(Fd{::open(file.c_str(), O_RDWR | O_CLOEXEC)}, sizeof(OwnCounts));
  insist(program.counts != nullptr, "cannot map " + file);
  program.process.emplace(Words{built("tests/counting-writer"), file, std::to_string(wanted.burst),
                                std::to_string(wanted.padding)},
                          Words{"HVTRACE_SOCKET=" + (wanted.in_guest ? folder_ / "sources" : host_socket_)});
  program.victim.emplace(program.process->process().pid());
}

std::optional<Victim>& Trial::victim_of(const Step& step) {
  if (step.party == Party::kProgram) return programs_[step.program].victim;
  return step.party == Party::kService  ? service_victim_
         : step.party == Party::kKeeper ? keeper_victim_
                                        : agent_victim_;
}

void Trial::take(const Step& step) {
  std::optional<Victim>& victim = victim_of(step);
  // A program that comes late may not be there yet.
  if (!victim && step.deed != Deed::kStart) return;
  switch (step.deed) {
    case Deed::kKill:
      return victim->signal(SIGKILL);
    case Deed::kStop:
      return victim->signal(SIGSTOP);
    case Deed::kContinue:
      return victim->signal(SIGCONT);
    case Deed::kStarve:
      return victim->starve();
    case Deed::kFeed:
      return victim->feed();
    case Deed::kStart:
      return step.party == Party::kAgent ? start_agent() : start_program(step.program);
    case Deed::kEnd:
      return victim->signal(SIGTERM);
    case Deed::kSnapshot:
      snapshot_.emplace(hvtrace({"snapshot", "trial", "-o", "snapshot.hvt"}), environment());
  }
}

void Trial::end_recording() {
  const bool keeper_killed = plan_.has(Deed::kKill, Party::kKeeper);
  const bool may_fail = keeper_killed || plan_.has(Deed::kKill, Party::kService);
  const auto check_status = [&](std::optional<int> status, const std::string& what) {
    insist(status == 0 || (may_fail && status == 1),
           what + (status ? " ended with status " + std::to_string(*status) : " hangs"));
  };
  if (snapshot_) check_status(snapshot_->process().wait(kTrialPatience), "the snapshot");
  if (plan_.setup == Setup::kSession) {
    const Finished stopped = test::run(hvtrace({"stop", "--remove", "trial"}), environment());
    said_ += stopped.errors;
    check_status(stopped.status, "`stop`");
  } else if (!keeper_killed) {
    // If its service is gone, it ends by itself.
    if (!may_fail) keeper_victim_->signal(SIGTERM);
    check_status(recorder_->process().wait(kTrialPatience), "`record`");
  }
  insist(keeper_victim_->ends_within(kTrialPatience), "the keeper does not end");
}

// No fault of one party may take another with it.
void Trial::check_survivors() {
  if (service_ && !plan_.has(Deed::kKill, Party::kService))
    insist(service_->end() == 0, "the service did not end in good order");
  const auto lives_or_was_ended = [](Background& process) {
    const int status = process.process().wait(0s).value_or(0);
    return status == 0 || status == 128 + SIGKILL || status == 128 + SIGTERM;
  };
  insist(std::all_of(agents_.begin(), agents_.end(), lives_or_was_ended), "the agent failed");
  for (Program& program : programs_) insist(lives_or_was_ended(*program.process), "a program failed");
}

Evidence Trial::run() {
  start_agent();
  insist(eventually([&] { return static_cast<bool>(connect_unix(folder_ / "agent", SOCK_STREAM)); }),
         "the agent did not start");
  start_recording();
  for (size_t index = 0; index < programs_.size(); ++index) {
    if (!plan_.programs[index].comes_late) start_program(index);
  }
  const auto writes = [](const Program& program) {
    return !program.process || program.sum_of(&ThreadCounts::finished) > 0;
  };
  insist(eventually([&] { return std::all_of(programs_.begin(), programs_.end(), writes); }),
         "a program was not enabled");

  const Nanos start = absolute_now();
  for (const Step& step : plan_.steps) {
    std::this_thread::sleep_for(start + step.time - absolute_now());
    take(step);
  }

  Evidence evidence;
  for (size_t index = 0; index < programs_.size(); ++index) {
    Program& program = programs_[index];
    evidence.truths.push_back({program.process->process().pid(), plan_.programs[index].in_guest,
                               program.sum_of(&ThreadCounts::finished)});
  }
  end_recording();
  check_survivors();
  for (size_t index = 0; index < programs_.size(); ++index) {
    programs_[index].victim.reset();
    evidence.truths[index].at_most = programs_[index].sum_of(&ThreadCounts::begun);
  }

  for (const std::string& name : list_folder(folder_.path())) {
    if (name.ends_with(".hvt"))
      (name.starts_with("snapshot") ? evidence.snapshots : evidence.series)
          .push_back(read_trace(folder_ / name));
  }
  evidence.excuses = {.keeper_killed = plan_.has(Deed::kKill, Party::kKeeper),
                      .service_killed = plan_.has(Deed::kKill, Party::kService),
                      .agent_lost = plan_.has(Deed::kKill, Party::kAgent) || plan_.leaves_agent_stopped()};
  evidence.is_ring = std::count(plan_.options.begin(), plan_.options.end(), "ring") > 0;
  return evidence;
}

std::string Trial::log() {
  std::string text = said_;
  if (service_) text += service_->program().output();
  if (recorder_) text += recorder_->output();
  if (snapshot_) text += snapshot_->output();
  for (const Background& agent : agents_) text += agent.output();
  return text;
}

}  // namespace hvtrace::test
