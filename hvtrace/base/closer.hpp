// Closes, away from the caller's thread, descriptors that another user has had a hand in.
//
// Such a close can take as long as that user likes: a lingering socket waits for its peer, and a file on FUSE
// for its server. So can the close of a Unix socket in whose queue one of those waits.
//
// Each user's descriptors are closed by a thread of their own, which exists only while it has work, and a
// timer breaks off every wait that a signal can end. Behind a close that still hangs, that user's
// connections are packed into one descriptor, and callers take no further descriptors from them.
#pragma once

#include "base/handles.hpp"
#include "base/units.hpp"

namespace hvtrace {

// Any thread may call these, and none of them waits. The caller must have closed its duplicates.
void close_passed_descriptor(Fd fd, Uid user);
void close_connection(Fd unix_socket, Uid user);

// While this holds, the caller must leave the user's descriptors in their sockets.
bool closes_pile_up(Uid user);

}  // namespace hvtrace
