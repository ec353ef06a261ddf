#include <sys/resource.h>

#include "cli/commands.hpp"
#include "cli/recording.hpp"
#include "cli/vm_options.hpp"
#include "service/server.hpp"

namespace hvtrace::cli {
namespace {

struct ServeArguments {
  service::HubOptions hub;
  std::string group = "hvtrace";
};

// Each source, guest and client takes a few.
void allow_all_descriptors() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

int run_serve(const ServeArguments& arguments) {
  allow_all_descriptors();
  EventLoop loop;
  const Interruption interruption(loop);
  const std::string folder = service::own_folder();
  service::Server server(loop, folder, arguments.group, arguments.hub);
  inform("serving in " + folder);
  server.run([&] { return interruption.signal() != 0; });
  return 0;
}

}  // namespace

void add_serve(Command program) {
  const auto arguments = std::make_shared<ServeArguments>();
  Command command = program.subcommand("serve", "Run the service, which sessions and recordings then share");
  add_vm_options(command, arguments->hub.vms.addresses, arguments->hub.vms.libvirt_uri)
      .example("sudo hvtrace serve --vm '*'")
      .flag("--install-agent", arguments->hub.install_agent,
            "Bring the agent in through qemu-guest-agent; taints the domain")
      .option("--group", "NAME", arguments->group, "Whose members get kernel and guest data [hvtrace]")
      .run([arguments] { return run_serve(*arguments); });
}

}  // namespace hvtrace::cli
