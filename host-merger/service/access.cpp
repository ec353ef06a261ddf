#include "service/access.hpp"

#include <grp.h>

#include <algorithm>
#include <array>

#include "base/command_line.hpp"
#include "base/unix_socket.hpp"
#include "collector/request_rules.hpp"

namespace hvtrace::service {
namespace {

bool is_address(const std::string& vm) {
  return std::ranges::any_of(std::array{"unix:", "vsock:", "qmp:", "pid:"},
                             [&](const char* kind) { return vm.find(kind) != std::string::npos; });
}

}  // namespace

bool share_names(const Peer& asker, const Peer& owner) {
  return asker.privileged() ? owner.privileged() : asker.user == owner.user;
}

bool is_root_or_self(Uid user) { return user == Uid{0} || user == Uid{::geteuid()}; }

Peer identify(const Fd& connection) {
  const ucred peer = peer_of(connection);
  return {Uid{peer.uid}, Pid{peer.pid}, is_root_or_self(Uid{peer.uid}) ? Rank::kOwner : Rank::kUser};
}

std::vector<gid_t> groups_of(const Fd& connection) {
  socklen_t size = 0;
  ::getsockopt(connection.get(), SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::vector<gid_t> groups(size / sizeof(gid_t));
  if (::getsockopt(connection.get(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0) groups.clear();
  groups.push_back(peer_of(connection).gid);
  return groups;
}

bool has_group(const std::vector<gid_t>& groups, const std::string& name) {
  const group* wanted = ::getgrnam(name.c_str());
  return wanted != nullptr && std::find(groups.begin(), groups.end(), wanted->gr_gid) != groups.end();
}

SessionConfig permit(SessionConfig config, const Peer& peer, const std::string& group) {
  const Permission permission{peer.rank == Rank::kOwner ? Permission::Level::kEverything
                              : peer.privileged()       ? Permission::Level::kAllData
                                                        : Permission::Level::kOwnPrograms,
                              peer.user,
                              "the service gives kernel and guest data only to root and the group " + group};
  // Each of these would have the service open, or run, something of the peer's choosing.
  if (peer.rank != Rank::kOwner && (!config.libvirt_uri.empty() || config.install_agent ||
                                    std::any_of(config.vms.begin(), config.vms.end(), is_address))) {
    throw Forbidden("the service takes --connect, --install-agent and VMs by socket or pid from root alone");
  }
  if (config.max_delay < 0ns) throw UsageError("--max-delay cannot be negative");
  config.duration = std::max(config.duration, 0ns);
  std::vector<std::string> warnings;
  try {
    config.sources = permit_request(config.sources, permission, warnings);
  } catch (const NotPermitted& refusal) {
    throw Forbidden(refusal.what());
  }
  if (!peer.privileged()) {
    if (!config.vms.empty()) throw Forbidden(permission.reason);
    // The horizon is shared by all sessions, so its delay stays the default.
    config.max_delay = kNever;
  }
  for (const std::string& warning : warnings) warn(warning);
  return config;
}

}  // namespace hvtrace::service
