#include "sdk/discovery.hpp"

#include <cerrno>
#include <cstdlib>

#include "base/files.hpp"
#include "base/unix_socket.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace::sdk {
namespace {

Fd connect_if_trusted(const std::string& path, bool& queue_full) {
  Fd socket = connect_unix(path, SOCK_SEQPACKET);
  queue_full = queue_full || (!socket && errno == EAGAIN);
  if (!socket) return {};
  const uid_t owner = peer_of(socket).uid;
  return owner == 0 || owner == ::geteuid() ? std::move(socket) : Fd{};
}

}  // namespace

Discovery::Discovery() : folders_{local::kSystemFolder} {
  if (const char* socket = ::secure_getenv(local::kSocketVariable)) socket_ = socket;
  if (const char* runtime = ::secure_getenv("XDG_RUNTIME_DIR"))
    folders_.push_back(std::string(runtime) + "/hvtrace");
}

Discovery::Attempt Discovery::connect() const {
  bool queue_full = false;
  // The one that the program was told of is worth waiting for.
  if (Fd socket = socket_.empty() ? Fd{} : connect_if_trusted(socket_, queue_full); socket || queue_full)
    return {std::move(socket), queue_full};
  for (const std::string& folder : folders_) {
    for (const std::string& name : list_folder(folder)) {
      if (!name.ends_with(".sock")) continue;
      if (Fd socket = connect_if_trusted(std::string(folder).append("/").append(name), queue_full))
        return {std::move(socket)};
    }
  }
  return {{}, queue_full};
}

}  // namespace hvtrace::sdk
