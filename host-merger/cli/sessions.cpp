// start, update, snapshot, stop and clear.
#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/filter_options.hpp"
#include "cli/recording_options.hpp"
#include "cli/vm_options.hpp"
#include "export/outputs.hpp"
#include "service/client.hpp"
#include "service/keeper.hpp"
#include "storage/excerpt.hpp"

namespace hvtrace::cli {
namespace {

using service::Order;
using service::Verb;

service::Answer give(const Order& order, int passed = -1) {
  EventLoop loop;
  service::Connection connection(loop, service::connect_or_throw());
  auto answer = std::get<service::Answer>(loop.run(connection.ask(order, passed)).message);
  // From outside the service's namespace, its process ids mean nothing.
  if (raw(connection.service()) <= 0) answer.keeper = kNoPid;
  return answer;
}

Command session_command(Command& program, const std::string& verb, const std::string& summary,
                        std::string& name) {
  Command command = program.subcommand(verb, summary);
  command.argument("NAME", name, "The session").required();
  return command;
}

struct StartArguments {
  std::string name;
  RecordingOptions options;
  std::string sync = "auto";
};

int start(const StartArguments& arguments, bool has_options) {
  const auto& [name, options, sync] = arguments;
  service::check_session_name(name);
  RecordingConfig config =
      options.config(options.outputs.empty() ? StorageMode::kRing : StorageMode::kStream);
  if (config.outputs.empty()) config.storage.snapshot_path = name + ".hvt";
  config.session.precise_sync = sync == "precise";
  const service::Answer answer = give({name, has_options ? Verb::kReplace : Verb::kResume});
  if (answer.outcome != service::Outcome::kNoSuchSession) {
    service::take(answer);
    if (!has_options) return 0;
  }
  return service::start_keeper(name, config);
}

void add_start(Command& program) {
  const auto arguments = std::make_shared<StartArguments>();
  Command command = session_command(
      program, "start", "Start a session of the service, or with no options start a stopped one again",
      arguments->name);
  command.example("hvtrace start flight --size 64MiB --snapshot-on 'dur > 50ms' --after 1s")
      .example("hvtrace start disk -e 'db*/block:*' -o disk.hvt --rotate 10min")
      .option("-o,--output", "FILE", arguments->options.outputs,
              "Where to write. With none, the mode is ring");
  arguments->options.add_to(command);
  add_sync_option(command, arguments->sync);
  command.run([arguments, command] { return start(*arguments, command.has_options()); });
}

void add_update(Command& program) {
  const auto order = std::make_shared<Order>(Order{.verb = Verb::kUpdate});
  Command command =
      session_command(program, "update", "Change what a session records, with no gap", order->name);
  command.example("hvtrace update flight -e default -e 'db1/block:*'")
      .option("-e,--event", "PATTERN", order->patterns, "The patterns that replace its present ones");
  add_pid_option(command, order->processes)
      .flag("--all-pids", order->all_processes, "Lift its --pid")
      .run([order] {
        if (order->patterns.empty() && order->processes.empty() && !order->all_processes)
          throw UsageError("nothing would change; give -e, --pid or --all-pids");
        if (order->all_processes && !order->processes.empty())
          throw UsageError("--all-pids lifts --pid; leave one of them out");
        service::take(give(*order));
        return 0;
      });
}

int snapshot(const std::string& name, std::vector<std::string> paths) {
  const bool is_named = !paths.empty();
  if (!is_named) paths = {name.substr(name.rfind('/') + 1) + ".hvt"};
  // Before the order, so that a file which the session is writing is refused.
  const auto outputs = is_named ? std::make_unique<Outputs>(paths) : open_first_free<Outputs>(paths);
  auto [theirs, ours] = service::make_stream();
  const service::Answer answer = give({name, Verb::kSnapshot}, theirs.get());
  service::take(answer);
  theirs.reset();
  service::StreamReader reader(std::move(ours), outputs->sink());
  service::read_whole(reader, outputs->sink(), {"the keeper of '" + name + "'", answer.keeper});
  for (const std::string& path : paths) inform("wrote " + path);
  return 0;
}

void add_snapshot(Command& program) {
  const auto arguments = std::make_shared<std::pair<std::string, std::vector<std::string>>>();
  session_command(program, "snapshot", "Write what a session holds, without interrupting it",
                  arguments->first)
      .example("hvtrace snapshot flight -o stall.pftrace")
      .option("-o,--output", "FILE", arguments->second,
              "Where to write; the extension is the format [NAME-0001.hvt]")
      .run([arguments] { return snapshot(arguments->first, arguments->second); });
}

void add_stop(Command& program) {
  const auto arguments = std::make_shared<std::pair<std::string, bool>>();
  session_command(program, "stop", "Stop a session, and finish its files", arguments->first)
      .example("hvtrace stop flight")
      .flag("--remove", arguments->second, "Also forget the session, and its ring")
      .run([arguments] {
        service::take(give({arguments->first, arguments->second ? Verb::kRemove : Verb::kStop}));
        return 0;
      });
}

void add_clear(Command& program) {
  const auto name = std::make_shared<std::string>();
  session_command(program, "clear", "Empty a session's ring", *name)
      .example("hvtrace clear flight")
      .run([name] {
        service::take(give({*name, Verb::kClear}));
        return 0;
      });
}

}  // namespace

void add_session_commands(Command program) {
  for (const auto add : {add_start, add_update, add_snapshot, add_stop, add_clear}) add(program);
}

}  // namespace hvtrace::cli
