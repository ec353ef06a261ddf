// What works here, and how to mend the rest.
#include <algorithm>
#include <cstdio>

#include "base/child.hpp"
#include "base/device_layers.hpp"
#include "base/installation.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/vm_options.hpp"
#include "service/client.hpp"
#include "sources/kernel/tracefs.hpp"
#include "vm/agent_query.hpp"
#include "vm/hypervisor_process.hpp"

namespace hvtrace::cli {
namespace {

// A fault in what the user named, or in what every recording needs, fails the command. Others are notes.
enum class Need : uint8_t { kRequired, kOptional };

class Checklist {
 public:
  // `look` returns what it found, and claims no more than it has seen; if that is nothing, there is no line.
  // Or it throws Error with the cause and the remedy.
  bool check(const std::string& subject, Need need, const std::function<std::string()>& look) {
    std::string verdict = "ok";
    std::string text;
    try {
      text = look();
    } catch (const UsageError&) {
      throw;
    } catch (const Error& error) {
      // There need be no service, but one that does not answer holds up every recording.
      const bool is_fault =
          need == Need::kRequired || dynamic_cast<const service::NoAnswer*>(&error) != nullptr;
      verdict = is_fault ? "FAULT" : "note";
      failed_ |= is_fault;
      text = error.what();
    }
    if (text.empty() && verdict == "ok") return true;
    text = printable(text);
    if (const size_t remedy = text.find("; "); verdict != "ok" && remedy != std::string::npos) {
      text.replace(remedy, 2, "\n" + std::string(kIndent, ' ') + "to mend: ");
    }
    std::printf("%-6s %-*s %s\n", verdict.c_str(), kIndent - 8, printable(subject).c_str(), text.c_str());
    std::fflush(stdout);
    return verdict == "ok";
  }
  bool failed() const { return failed_; }

 private:
  static constexpr int kIndent = 26;
  bool failed_ = false;
};

std::string check_tracefs() {
  const std::string tracefs = find_tracefs();
  const TracefsInstance instance(tracefs);
  instance.set("trace_clock", "boot");
  return format_count(available_tracepoints(tracefs).size()) + " tracepoints, and private instances work";
}

std::string check_kvm_events() {
  const auto names = available_tracepoints(find_tracefs());
  if (std::find(names.begin(), names.end(), "kvm:kvm_exit") == names.end()) {
    throw Error(
        "this kernel has no KVM tracepoints; run `sudo modprobe kvm_intel` or `sudo modprobe kvm_amd`");
  }
  return "the kernel has its tracepoints";
}

std::string check_layer(const std::string& api, const DeviceLayers& layer) {
  const std::vector<std::string> settings = layer.environment();
  const Finished probe =
      run_and_capture({.command = {find_part("device-probe"), api, find_part("libhvtrace-" + api + ".so")},
                       .environment = settings},
                      30s);
  // Drivers print notes of their own, so the cause is the last line. A layer that cannot work says why.
  const std::string errors = "the probe crashed\n" + probe.errors;
  if (const size_t said = errors.find("hvtrace: "); said != std::string::npos)
    throw Error(std::string(split(std::string_view(errors).substr(said + 9), "\n").front()));
  if (probe.status != 0) throw Error(std::string(split(errors, "\n").back()));
  return probe.output;
}

std::string check_gpu_events() {
  const std::vector<std::string> names = available_tracepoints(find_tracefs());
  const auto has = [&](std::string_view start) {
    return std::ranges::any_of(names, [&](const std::string& name) { return name.starts_with(start); });
  };
  if (has("gpu_scheduler:")) return "the kernel has its GPU scheduler's tracepoints";
  if (has("virtio_gpu:")) return "the kernel has virtio-gpu's tracepoints";
  throw Error("no driver here uses the kernel's GPU scheduler, so --gpu sees only the programs that it runs");
}

// A listing shows that the agent can read tracefs. Only a recording would show that it can enable events.
std::string tracepoints_in(const std::vector<wire::Listing>& sources) {
  std::string found;
  for (const wire::Listing& source : sources) {
    if (!source.problem.empty()) throw Error(source.problem);
    if (source.source == "kernel" && source.user == kNoUid)
      found = format_count(source.events.size()) + " tracepoints";
  }
  return found;
}

// Which way a recording will take. Nothing is timed here.
std::string check_clock(Pid process) {
  if (!uses_kvm(process)) return "KVM was not found in use, so a recording will measure it by round trips";
  if (!read_tsc_rules(find_vcpu_debug_folders(process)).empty())
    return "KVM's TSC offset can be read, which lets a recording make it exact";
  throw Error(
      "KVM's TSC offset cannot be read, so it will be measured; run as root, with debugfs and a stable TSC");
}

void check_vm(Checklist& list, EventLoop& loop, Vm& vm) {
  const bool reachable = vm.may_have_agent() && list.check(vm.name() + ": channel", Need::kRequired, [&] {
    loop.run(vm.dial());
    return "it opens";
  });
  std::optional<AgentQuery> agent;
  const bool answers = reachable && list.check(vm.name() + ": agent", Need::kRequired, [&] {
    const wire::Greeting& greeting = agent.emplace(loop, vm).greeting;
    return "it answers, on Linux " + greeting.system.release;
  });
  if (answers) {
    list.check(vm.name() + ": version", Need::kOptional, [&] {
      const std::string versions = "the agent speaks protocol " + std::to_string(agent->greeting.version) +
                                   ", and this hvtrace " + std::to_string(wire::kVersion);
      if (agent->greeting.version >= wire::kVersion) return versions;
      throw Error(versions + "; copy " + find_program("hvtrace-agent") +
                  " into the guest and run it with --install");
    });
    list.check(vm.name() + ": tracefs", Need::kRequired, [&] {
      const std::string found = tracepoints_in(agent->inventory.sources);
      return found.empty() ? found : "the agent lists " + found;
    });
  }
  const Pid process = loop.run(vm.process());
  if (!reachable && process == kNoPid) return;
  list.check(vm.name() + ": vCPUs", Need::kOptional, [&] {
    const size_t count = std::max(find_vcpu_threads(process).size(), vm.known_vcpus().size());
    if (count == 0)
      throw Error("their threads cannot be found; start QEMU with `-name NAME,debug-threads=on`");
    return std::to_string(count) + (uses_kvm(process) ? ", under KVM" : ", emulated");
  });
  // Without an agent, no record comes by the guest's clock.
  if (answers && process != kNoPid)
    list.check(vm.name() + ": clock", Need::kOptional, [&] { return check_clock(process); });
}

// An agent has one host at a time, so the service must ask its own guests. Returns the other VMs.
std::vector<std::string> check_service(Checklist& list, EventLoop& loop, const VmConfig& config) {
  service::Listings known{.unknown_vms = config.addresses};
  list.check("service", Need::kOptional, [&] {
    known = service::ask_for_listings(loop, service::connect_or_throw(), config.addresses);
    return "it answers";
  });
  for (const auto& machine : known.machines) {
    if (machine.first == "host") continue;
    list.check(machine.first + ": agent", config.addresses.empty() ? Need::kOptional : Need::kRequired, [&] {
      const std::string found = tracepoints_in(machine.second);
      return "it answers the service" + (found.empty() ? found : ", and lists " + found);
    });
  }
  return known.unknown_vms;
}

int run_doctor(const VmConfig& config) {
  EventLoop loop;
  Checklist list;
  list.check("privileges", Need::kOptional, [] {
    if (::geteuid() != 0)
      throw Error("not root, so this host's kernel cannot be traced; run `sudo hvtrace ...`");
    return "root";
  });
  if (list.check("tracefs", ::geteuid() == 0 ? Need::kRequired : Need::kOptional, check_tracefs)) {
    list.check("KVM", Need::kOptional, check_kvm_events);
    list.check("GPU jobs", Need::kOptional, check_gpu_events);
  }
  list.check("libvirt", Need::kOptional,
             [&] { return loop.run(libvirt::Hypervisor(loop, nullptr).connect(config.libvirt_uri)); });
  list.check("OpenCL", Need::kOptional, [] { return check_layer("opencl", {.opencl = true}); });
  list.check("Vulkan", Need::kOptional, [] { return check_layer("vulkan", {.vulkan = true}); });
  list.check("CUDA", Need::kOptional, [] { return check_layer("cuda", {.cuda = true}); });
  for (const std::string& address : check_service(list, loop, config)) {
    std::optional<VmFinder> finder;
    const bool found = list.check(address.substr(0, address.find_first_of("=:")), Need::kRequired, [&] {
      loop.run(finder.emplace(loop).find({{address}, config.libvirt_uri}));
      if (finder->vms().empty()) {
        throw Error("it is not running; start it with `virsh start`");
      }
      // A socket is not looked for until it is opened.
      const bool is_socket =
          address.find("unix:") != std::string::npos || address.find("vsock:") != std::string::npos;
      return is_socket ? "" : "found";
    });
    for (size_t i = 0; found && i < finder->vms().size(); ++i) check_vm(list, loop, *finder->vms()[i]);
  }
  return list.failed() ? 1 : 0;
}

}  // namespace

void add_doctor(Command program) {
  const auto config = std::make_shared<VmConfig>();
  Command command = program.subcommand("doctor", "Check what works here, and say how to mend the rest");
  add_vm_options(command, config->addresses, config->libvirt_uri)
      .example("sudo hvtrace doctor --vm web1")
      .run([config] { return run_doctor(*config); });
}

}  // namespace hvtrace::cli
