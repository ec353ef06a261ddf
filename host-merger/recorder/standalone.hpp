// A service inside this process, with one session.
#pragma once

#include <memory>

#include "base/event_loop.hpp"
#include "recorder/session_link.hpp"

namespace hvtrace {

// With `exact_sync`, guests' clocks are mapped by KVM's TSC offset where it can be read. Throws Error.
std::unique_ptr<SessionLink> make_standalone_session(EventLoop& loop, bool exact_sync);

}  // namespace hvtrace
