// Who may see what. Peers are known by their sockets' credentials alone.
#pragma once

#include "base/error.hpp"
#include "service/control.hpp"

namespace hvtrace::service {

// The service will not do it for this user, who may still be able to do it without the service.
class Forbidden : public Error {
 public:
  using Error::Error;
};

enum class Rank : uint8_t {
  kUser,    // Sees their own processes.
  kMember,  // Of the service's group: sees everything, kernels and guests included.
  kOwner,   // Root, or whom the service runs as: may also choose what the service connects to.
};

struct Peer {
  Uid user = kNoUid;
  Pid pid = kNoPid;
  Rank rank = Rank::kUser;

  bool privileged() const { return rank != Rank::kUser; }
};

// Whether the asker reaches the owner's sessions by their plain names. Root and the group see the same data,
// and share their names. It need not hold both ways: a user can have processes both in and outside the group.
bool share_names(const Peer& asker, const Peer& owner);

bool is_root_or_self(Uid user);
// The rank is kOwner or kUser. The two functions below find out whether a user is a member.
Peer identify(const Fd& connection);
std::vector<gid_t> groups_of(const Fd& connection);
// May block, and is for one thread at a time.
bool has_group(const std::vector<gid_t>& groups, const std::string& name);

// Cuts a configuration down to what the peer may have, and warns of what that leaves out. Throws Forbidden if
// they asked for more by name.
SessionConfig permit(SessionConfig config, const Peer& peer, const std::string& group);

}  // namespace hvtrace::service
