#include <sys/resource.h>

#include "cli/commands.hpp"
#include "cli/vm_options.hpp"
#include "recorder/interruption.hpp"
#include "service/server.hpp"

namespace hvtrace::cli {
namespace {

struct ServeArguments {
  VmConfig vms;
  bool install_agent = false;
  std::string sync = "auto";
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
  service::Server server(loop, folder, arguments.group, arguments.sync == "precise");
  loop.run(server.add_own_vms(arguments.vms, arguments.install_agent));
  inform("serving in " + folder);
  loop.run(server.run([&] { return interruption.signal() != 0; }));
  return 0;
}

}  // namespace

void add_serve(Command program) {
  const auto arguments = std::make_shared<ServeArguments>();
  Command command = program.subcommand("serve", "Run the service, which sessions and recordings then share");
  add_vm_options(command, arguments->vms.addresses, arguments->vms.libvirt_uri)
      .example("sudo hvtrace serve --vm '*'")
      .flag("--install-agent", arguments->install_agent,
            "Bring the agent in through qemu-guest-agent; taints the domain")
      .option("--group", "NAME", arguments->group, "Whose members get kernel and guest data [hvtrace]");
  add_sync_option(command, arguments->sync).run([arguments] { return run_serve(*arguments); });
}

}  // namespace hvtrace::cli
