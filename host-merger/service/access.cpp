#include "service/access.hpp"

#include <grp.h>

#include <algorithm>

#include "base/command_line.hpp"
#include "base/unix_socket.hpp"
#include "sources/kernel/event_sets.hpp"

namespace hvtrace::service {
namespace {

// Every source matches each of its events against the patterns of all sessions.
constexpr size_t kMaxProcesses = 256;
constexpr size_t kMaxPatternBytes = 1536;
constexpr size_t kMaxPrivilegedPatternBytes = 32 << 10;

bool is_member(const Fd& connection, gid_t primary, const std::string& name) {
  const group* wanted = ::getgrnam(name.c_str());
  if (wanted == nullptr) return false;
  socklen_t size = 0;
  ::getsockopt(connection.get(), SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::vector<gid_t> groups(size / sizeof(gid_t));
  if (::getsockopt(connection.get(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0) groups.clear();
  groups.push_back(primary);
  return std::find(groups.begin(), groups.end(), wanted->gr_gid) != groups.end();
}

bool is_address(const std::string& vm) {
  return vm.find("unix:") != std::string::npos || vm.find("vsock:") != std::string::npos;
}

void check_patterns(const std::vector<std::string>& patterns, size_t limit) {
  size_t bytes = 0;
  for (const std::string& pattern : patterns) {
    // It would start a list of its own among those of all sessions.
    if (pattern.starts_with('|')) throw UsageError("a pattern cannot start with '|'; give each its own -e");
    bytes += pattern.size() + 4;
  }
  if (bytes > limit)
    throw UsageError("the patterns have more than " + std::to_string(limit) +
                     " bytes; use fewer, with globs");
}

}  // namespace

bool is_root_or_self(Uid user) { return user == Uid{0} || user == Uid{::geteuid()}; }

Peer identify(const Fd& connection, const std::string& group) {
  const ucred peer = peer_of(connection);
  const Rank rank = is_root_or_self(Uid{peer.uid})           ? Rank::kOwner
                    : is_member(connection, peer.gid, group) ? Rank::kMember
                                                             : Rank::kUser;
  return {Uid{peer.uid}, Pid{peer.pid}, rank};
}

SessionConfig permit(SessionConfig wish, const Peer& peer, const std::string& group) {
  wire::Start& sources = wish.sources;
  check_patterns(sources.patterns, peer.privileged() ? kMaxPrivilegedPatternBytes : kMaxPatternBytes);
  if (sources.processes.size() > kMaxProcesses) throw UsageError("there are more than 256 --pid; give fewer");
  sources.users.clear();
  if (peer.rank == Rank::kOwner) return wish;
  // Each of these would have the service open, or run, something of the peer's choosing.
  if (!wish.libvirt_uri.empty() || wish.install_agent ||
      std::any_of(wish.vms.begin(), wish.vms.end(), is_address)) {
    throw Forbidden("the service takes --connect, --install-agent and socket addresses from root alone");
  }
  // A probe reads any memory, and can crash a program that is not the peer's.
  if (!sources.probes.empty()) throw Forbidden("the service takes --probe from root alone");
  if (peer.privileged()) return wish;

  const std::string reason = "the service gives kernel and guest data only to root and the group " + group;
  const EventFilter filter(EventFilter::for_machine(sources.patterns, "host"));
  if (!wish.vms.empty() || !sources.devices.empty() || !sources.stacks.empty() ||
      (sources.kernel && find_kernel_pattern(filter))) {
    throw Forbidden(reason);
  }
  if (sources.kernel && filter.passes("sched", "sched_switch", true))
    warn("recording without kernel events: " + reason);
  // Buffers and the horizon are shared by all sessions, so these stay the default.
  sources = {
      .patterns = sources.patterns, .kernel = false, .processes = sources.processes, .users = {peer.user}};
  wish.max_delay = kNever;
  return wish;
}

}  // namespace hvtrace::service
