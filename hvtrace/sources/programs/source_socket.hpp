// The socket that local sources connect to, in a place where the SDK looks.
#pragma once

#include <optional>
#include <string>

#include "base/files.hpp"
#include "base/peer_socket.hpp"

namespace hvtrace {

class SourceSocket {
 public:
  // Root listens in /run/hvtrace/ for all users; others in $XDG_RUNTIME_DIR/hvtrace/. Failing that it is a
  // temporary folder, which only programs told of path() find. Throws Error.
  // A `path` overrides all that.
  explicit SourceSocket(const std::string& path = {});
  SourceSocket(const SourceSocket&) = delete;
  SourceSocket& operator=(const SourceSocket&) = delete;
  ~SourceSocket();

  const std::string& path() const { return path_; }
  int fd() const { return listener_.get(); }
  // Empty if none waits.
  PeerSocket accept() const { return listener_.accept(); }
  bool has_waiting() const;
  // Whether so many wait that a further program could not connect. If one could, this process now waits too.
  bool is_full() const;

 private:
  bool listen_in(const std::string& folder);

  std::optional<TempFolder> fallback_;
  std::string path_;
  PeerListener listener_;
};

}  // namespace hvtrace
