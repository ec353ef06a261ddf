#include "sources/kernel/probe.hpp"

#include <array>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "sources/kernel/elf_file.hpp"
#include "sources/kernel/return_sites.hpp"
#include "sources/kernel/static_probes.hpp"
#include "sources/kernel/tracefs.hpp"
#include "wire/frame.hpp"

namespace hvtrace {
namespace {

#if defined(__x86_64__)
constexpr std::array kArgumentRegisters{"%di", "%si", "%dx", "%cx", "%r8", "%r9"};
constexpr const char* kResultRegister = "%ax";
#elif defined(__aarch64__)
constexpr std::array kArgumentRegisters{"%x0", "%x1", "%x2", "%x3", "%x4", "%x5", "%x6", "%x7"};
constexpr const char* kResultRegister = "%x0";
#else
constexpr std::array<const char*, 0> kArgumentRegisters{};
constexpr const char* kResultRegister = "";
#endif

// The kernel knows $argN only for its own functions.
std::string with_registers(std::string argument) {
  constexpr std::string_view kPrefix = "$arg";
  const size_t start = argument.find(kPrefix);
  if (start == std::string::npos) return argument;
  const size_t digits = start + kPrefix.size();
  const size_t end = std::min(argument.find_first_not_of("0123456789", digits), argument.size());
  const size_t number = parse_integer<size_t>(argument.substr(digits, end - digits)).value_or(0);
  if (number == 0 || number > kArgumentRegisters.size()) {
    throw Error("'" + argument + "' is not in a register; give $arg1 to $arg" +
                std::to_string(kArgumentRegisters.size()) + ", or $stackN");
  }
  return argument.replace(start, end - start, kArgumentRegisters[number - 1]);
}

std::string place_of(const ProbeSpec& spec) {
  if (spec.file.empty()) return spec.symbol + "+" + std::to_string(spec.offset);
  const uint64_t start = spec.symbol.empty() ? 0 : ElfFile(spec.file).offset_of_function(spec.symbol);
  return spec.file + ":" + std::to_string(start + spec.offset);
}

// The commands that make one event.
struct ProbePlan {
  std::string kind = "p";
  std::vector<std::string> sites{};  // Each is a place and its arguments.
  std::string warning{};
};

ProbePlan plan_probe(const ProbeSpec& spec) {
  if (spec.is_static) {
    StaticPlaces places = places_of_static_probe(spec);
    return {.sites = std::move(places.sites), .warning = std::move(places.warning)};
  }
  const bool in_kernel = spec.file.empty();
  std::string arguments;
  for (const std::string& argument : spec.arguments)
    arguments += " " + (in_kernel ? argument : with_registers(argument));
  ProbePlan plan{.sites = {place_of(spec) + arguments}};
  // By default the kernel follows about 10 calls of its own function at once, and misses the others' returns.
  if (spec.at_return) plan.kind = in_kernel ? "r1024" : "r";
  if (in_kernel || !spec.at_return || !spec.is_for_slice()) return plan;

  const ReturnSites returns = find_return_sites(ElfFile(spec.file), spec.symbol);
  if (!returns.risk.empty()) {
    plan.warning =
        spec.title() + " needs the kernel's return probe, since " + returns.risk +
        ". An exception that leaves the function would now end its program; if one can, stop and " +
        "choose another function";
  }
  if (returns.offsets.empty()) return plan;
  constexpr std::string_view kResult = "$retval";
  for (size_t at = 0; (at = arguments.find(kResult, at)) != std::string::npos;)
    arguments.replace(at, kResult.size(), kResultRegister);
  plan = {};
  for (const uint64_t offset : returns.offsets)
    plan.sites.push_back(spec.file + ":" + std::to_string(offset) + arguments);
  return plan;
}

// The log has the reason on the line before the command.
std::string reason_for_refusal(const std::string& tracefs, const std::string& group, int code) {
  constexpr std::string_view kLabel = "error: ";
  const std::string log = read_file(tracefs + "/error_log").value_or("");
  const size_t command = log.rfind(group);
  const size_t label = command == std::string::npos ? command : log.rfind(kLabel, command);
  if (label == std::string::npos) return errno_text(code);
  return log.substr(label + kLabel.size(), log.find('\n', label) - label - kLabel.size());
}

}  // namespace

Probe::Probe(const std::string& tracefs, ProbeSpec spec)
    : spec_(std::move(spec)),
      list_(tracefs + (spec_.file.empty() ? "/kprobe_events" : "/uprobe_events")),
      group_(std::string(kProbeGroupPrefix) + std::to_string(::getpid()) + "_" +
             std::to_string(wire::random_id())) {
  const bool in_kernel = spec_.file.empty();
  const std::string failure = "cannot add " + spec_.title() + ": ";
  if (::access(list_.c_str(), F_OK) != 0) {
    throw Error(failure + "this kernel was built without CONFIG_" + (in_kernel ? "K" : "U") + "PROBE_EVENTS");
  }
  const ProbePlan plan = plan_probe(spec_);
  warning_ = plan.warning;
  const std::string head = plan.kind + ":" + group_ + "/" + spec_.name + " ";
  for (const std::string& site : plan.sites) {
    if (append_to_file(list_, head + site)) continue;
    const std::string reason =
        in_kernel && errno == ENOENT
            ? "the kernel has no function '" + spec_.symbol + "'; /proc/kallsyms lists them"
            : "the kernel says: " + reason_for_refusal(tracefs, group_, errno);
    remove();
    throw Error(failure + reason);
  }
}

Probe::~Probe() { remove(); }

void Probe::remove() const { append_to_file(list_, "-:" + group_ + "/" + spec_.name); }

void remove_orphaned_probes(const std::string& tracefs) {
  for (const std::string& list : {tracefs + "/kprobe_events", tracefs + "/uprobe_events"}) {
    const std::string probes = read_file(list).value_or("");
    for (std::string_view line : split(probes, "\n")) {
      // As in "r16:hvtrace_PID_RANDOM/name symbol".
      line.remove_prefix(line.find(':') + 1);
      const std::string_view probe = line.substr(0, line.find(' '));
      const std::vector<std::string_view> words = split(probe, "_");
      // One of another pid namespace only looks dead, and is kept by being enabled.
      if (probe.starts_with(kProbeGroupPrefix) && words.size() > 2 && has_ended(words[1]))
        append_to_file(list, "-:" + std::string(probe));
    }
  }
}

}  // namespace hvtrace
