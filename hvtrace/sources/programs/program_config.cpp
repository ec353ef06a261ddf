#include "sources/programs/program_config.hpp"

#include "base/unix_socket.hpp"
#include "record/patterns.hpp"
#include "sources/requests.hpp"

namespace hvtrace {
namespace {

// Every program matches each of its events against the patterns of all sessions, so each session has limits.
constexpr size_t kMaxProcesses = 256;
constexpr size_t kMaxPatternBytes = 1536;
constexpr size_t kMaxPrivilegedPatternBytes = 32 << 10;

size_t encoded_bytes(const std::vector<std::string>& patterns) {
  size_t bytes = 0;
  for (const std::string& pattern : patterns) bytes += pattern.size() + 4;
  return bytes;
}

}  // namespace

void ProgramConfig::combine(std::span<const wire::Start> requests, wire::Start& all) {
  all.processes = widest_of(requests, &wire::Start::processes);
  all.users = widest_of(requests, &wire::Start::users);
}

void ProgramConfig::permit(const wire::Start& wanted, const Permission& permission, wire::Start& granted) {
  const bool privileged = permission.level >= Permission::Level::kAllData;
  const size_t limit = privileged ? kMaxPrivilegedPatternBytes : kMaxPatternBytes;
  if (encoded_bytes(wanted.patterns) > limit)
    throw UsageError("the patterns have more than " + std::to_string(limit) +
                     " bytes; use fewer, with globs");
  if (wanted.processes.size() > kMaxProcesses) throw UsageError("there are more than 256 --pid; give fewer");
  granted.processes = wanted.processes;
  granted.users = privileged ? std::vector<Uid>{} : std::vector{permission.user};
}

ProgramConfig::ProgramConfig(const wire::Start& request) : users_(request.users) {
  // A program gets them in one packet.
  if (encoded_bytes(request.patterns) > kMaxPacketBytes / 2)
    throw Error("the patterns are longer than 64 KiB in all; use globs");
  if (!EventFilter(request.patterns).passes_nothing())
    configuration_ = {true, request.patterns, buffer_bytes_of(request)};
  for (const wire::MachineProcess& process : request.processes) processes_.push_back(process.pid);
}

bool ProgramConfig::wants(Pid pid, Uid user) const {
  return configuration_.recording &&
         (users_.empty() || std::find(users_.begin(), users_.end(), user) != users_.end()) &&
         (processes_.empty() || std::find(processes_.begin(), processes_.end(), pid) != processes_.end());
}

local::Configure ProgramConfig::for_program(Pid pid, Uid user) const {
  return wants(pid, user) ? configuration_ : local::Configure{};
}

}  // namespace hvtrace
