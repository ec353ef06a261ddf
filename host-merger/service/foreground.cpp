#include "service/foreground.hpp"

#include "base/command_line.hpp"
#include "recorder/standalone.hpp"
#include "service/access.hpp"
#include "service/client.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace::service {
namespace {

// For a command to end by itself once it has been signalled.
constexpr Nanos kCommandPatience = 2s;

}  // namespace

Task<> start_in_foreground(EventLoop& loop, Recording& recording, const ForegroundOptions& options) {
  // The service has one way to map a guest's clock, for all its sessions.
  Fd socket = options.standalone || !options.exact_sync ? Fd{} : connect();
  if (socket) {
    const auto connection = std::make_shared<Connection>(loop, std::move(socket));
    Task<> start = recording.start(std::make_unique<Subscription>(loop, connection, "", recording.config()));
    try {
      co_await start;
      co_return;
    } catch (const Forbidden& refusal) {
      // It may be within the user's own rights, as a QEMU of their own is.
      warn(refusal.what() + std::string("; recording without it"));
    }
  }
  co_await recording.start(make_standalone_session(loop, options.exact_sync));
}

Task<int> run_in_foreground(EventLoop& loop, Recording& recording, const ForegroundOptions& options,
                            const Interruption& interruption, std::function<bool()> enough) {
  std::optional<Child> child;
  bool exited = false;
  EventLoop::Handle exit_watch;
  if (!options.command.empty()) {
    ChildOptions command{.command = options.command,
                         .environment = options.environment,
                         .account = sudo_caller(),
                         .helper = false};
    command.environment.push_back(std::string(local::kSocketVariable) + "=" + recording.source_socket());
    child.emplace(command);
    exit_watch = loop.on_readable(child->exit_fd(), [&] {
      exited = true;
      exit_watch.reset();
    });
  }
  co_await loop.until(
      [&] { return exited || recording.should_stop() || interruption.signal() != 0 || enough(); });

  // A command that we, or the user's Ctrl-C, ended has not failed.
  if (exited) co_return interruption.signal() == 0 ? *child->wait() : 0;
  if (!child) co_return 0;
  const auto has_exited = [&] { return exited; };
  // A terminal sends Ctrl-C to the command as well.
  if (interruption.signal() == SIGINT) co_await loop.until(has_exited, kCommandPatience / 2);
  child->signal(SIGTERM);
  co_await loop.until(has_exited, kCommandPatience);
  child->signal(SIGKILL);
  co_await loop.until(has_exited, kCommandPatience);
  co_return 0;
}

}  // namespace hvtrace::service
