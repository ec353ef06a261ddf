#include "sources/profile/profile_config.hpp"

#include "base/files.hpp"
#include "base/text.hpp"
#include "sources/kernel/cpus.hpp"
#include "sources/profile/perf_ring.hpp"
#include "sources/requests.hpp"

namespace hvtrace {
namespace {

// The copy of the stack, and a long call chain of the kernel.
constexpr size_t kSampleBytes = kCopiedStackBytes + 512;
// A few samples, and whole pages on any processor.
constexpr size_t kLeastSampleRingBytes = size_t{64} << 10;

}  // namespace

std::vector<uint32_t> possible_cpus() {
  // As in "0-7".
  const std::string listed = read_line("/sys/devices/system/cpu/possible");
  const auto last = parse_integer<uint32_t>(std::string_view(listed).substr(listed.find_last_of("-,") + 1));
  std::vector<uint32_t> cpus(last ? *last + 1 : static_cast<size_t>(::sysconf(_SC_NPROCESSORS_CONF)));
  for (uint32_t cpu = 0; cpu < cpus.size(); ++cpu) cpus[cpu] = cpu;
  return cpus;
}

void ProfileConfig::combine(std::span<const wire::Start> requests, wire::Start& all) {
  std::vector<wire::Start> users{all};
  for (const wire::Start& request : requests) {
    all.profile_hz = std::max(all.profile_hz, request.profile_hz);
    if (request.profile_hz > 0) users.push_back(request);
  }
  all.cpus = widest_of(users, &wire::Start::cpus);
}

void ProfileConfig::permit(const wire::Start& wanted, const Permission& permission) {
  // It interrupts every CPU, and has the service read every user's programs.
  if (wanted.profile_hz > 0 && permission.level < Permission::Level::kEverything)
    throw NotPermitted("the service takes --profile from root alone");
}

ProfileConfig::ProfileConfig(const wire::Start& request)
    : period(Nanos{1s} / request.profile_hz),
      ring_bytes(std::max(kLeastSampleRingBytes, buffer_bytes_of(request))),
      cpus(possible_cpus()) {
  if (request.profile_hz > kMaxProfileHz) throw Error("--profile is too fast; give 1 to 1000");
  for (const uint32_t cpu : request.cpus) {
    if (cpu >= cpus.size()) {
      throw Error("there is no CPU " + std::to_string(cpu) + "; give --cpus some of 0-" +
                  std::to_string(cpus.back()));
    }
  }
  if (!request.cpus.empty())
    std::erase_if(cpus, [&](uint32_t cpu) { return std::ranges::count(request.cpus, cpu) == 0; });
  ring_bytes = affordable_buffer_bytes(ring_bytes, OnlineCpus().among(cpus).size());
  for (const wire::MachineProcess& process : request.processes) processes.push_back(process.pid);
}

Nanos ProfileConfig::drain_period() const {
  return period * static_cast<int64_t>(ring_bytes / kSampleBytes) / 3;
}

bool ProfileConfig::wants(Pid pid) const {
  return processes.empty() || std::ranges::count(processes, pid) > 0;
}

}  // namespace hvtrace
