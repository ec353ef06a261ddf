#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/output_file.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/summary.hpp"
#include "service/client.hpp"

namespace hvtrace::cli {
namespace {

using Json = nlohmann::ordered_json;

const char* state_of(const service::SessionStatus& session) {
  return session.running ? "running" : "stopped";
}

std::string status_json(const service::Status& status) {
  Json all{{"pid", raw(status.pid)},
           {"uptime_ns", status.uptime.count()},
           {"held_bytes", status.held_bytes},
           {"sessions", Json::array()},
           {"machines", Json::array()}};
  for (const service::SessionStatus& session : status.sessions) {
    all["sessions"].push_back({{"name", session.name.empty() ? Json() : Json(session.name)},
                               {"state", state_of(session)},
                               {"mode", session.mode},
                               {"uid", raw(session.owner)},
                               {"pid", raw(session.keeper)},
                               {"events", session.patterns},
                               {"outputs", session.outputs},
                               {"records", session.records},
                               {"lost", session.lost},
                               {"backlog_bytes", session.backlog_bytes},
                               {"note", session.last_note},
                               {"error", session.error.empty() ? Json() : Json(session.error)}});
  }
  for (const MachineStatus& machine : status.machines)
    all["machines"].push_back(
        {{"name", machine.name}, {"state", machine.state}, {"sources", machine.sources}});
  return all.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

std::string status_text(const service::Status& status) {
  std::vector<std::vector<std::string>> sessions{
      {"session", "state", "mode", "uid", "pid", "records", "lost", "events", "outputs", "last note"}};
  const auto joined = [](const std::vector<std::string>& words) {
    return printable(fmt::format("{}", fmt::join(words, " ")));
  };
  for (const service::SessionStatus& session : status.sessions) {
    sessions.push_back(
        {session.name.empty() ? "(record)" : printable(session.name), state_of(session),
         printable(session.mode), std::to_string(raw(session.owner)), std::to_string(raw(session.keeper)),
         format_count(session.records), format_count(session.lost),
         session.patterns.empty() ? "default" : joined(session.patterns), joined(session.outputs),
         printable(session.error.empty() ? session.last_note : "error: " + session.error)});
  }
  std::vector<std::vector<std::string>> machines{{"machine", "state", "sources"}};
  for (const MachineStatus& machine : status.machines)
    machines.push_back({printable(machine.name), machine.state, format_count(machine.sources)});
  return fmt::format("service {}, up for {}\n\n", raw(status.pid), format_duration(status.uptime)) +
         (status.sessions.empty() ? "no sessions\n" : format_table(sessions, "lllrrrrlll")) +
         (status.machines.empty() ? "" : "\n" + format_table(machines, "llr"));
}

int run_status(bool json) {
  EventLoop loop;
  service::Connection connection(loop, service::connect_or_throw());
  const auto status = std::get<service::Status>(loop.run(connection.demand(service::AskStatus{})).message);
  OutputFile("-").write((json ? status_json : status_text)(status));
  return 0;
}

}  // namespace

void add_status(Command program) {
  const auto json = std::make_shared<bool>();
  program.subcommand("status", "Show the service's sessions and machines")
      .example("hvtrace status --json")
      .flag("--json", *json, "For programs")
      .run([json] { return run_status(*json); });
}

}  // namespace hvtrace::cli
