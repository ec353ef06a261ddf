#include "sdk/discovery.hpp"

#include <cstdlib>

#include "base/files.hpp"
#include "base/unix_socket.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace::sdk {
namespace {

Fd connect_if_trusted(const std::string& path) {
  Fd socket = connect_unix(path, SOCK_SEQPACKET);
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

Fd Discovery::connect() const {
  if (Fd socket = socket_.empty() ? Fd{} : connect_if_trusted(socket_)) return socket;
  for (const std::string& folder : folders_) {
    for (const std::string& name : list_folder(folder)) {
      if (!name.ends_with(".sock")) continue;
      if (Fd socket = connect_if_trusted(std::string(folder).append("/").append(name))) return socket;
    }
  }
  return {};
}

}  // namespace hvtrace::sdk
