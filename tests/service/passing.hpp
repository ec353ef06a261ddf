// Descriptors whose close blocks, and ways to pass them.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "base/handles.hpp"

namespace hvtrace::test {

// A listener on loopback that never reads. While it lives, the last close of one of its sockets waits for ten
// minutes.
class Lingering {
 public:
  Lingering();

  std::vector<Fd> sockets(size_t count = 1) const;
  // Ends the waits.
  void release() { listener_.reset(); }

 private:
  Fd listener_;
};

// Sends one message, and closes the descriptors, so that it has their last copies. Throws Error.
void pass(const Fd& socket, std::string_view bytes, std::vector<Fd> descriptors, int flags = 0);

// Both ends are non-blocking. Throws Error.
std::pair<Fd, Fd> socket_pair(int type);

}  // namespace hvtrace::test
