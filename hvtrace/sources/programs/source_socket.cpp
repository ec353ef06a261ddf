#include "sources/programs/source_socket.hpp"

#include <poll.h>
#include <sys/stat.h>

#include "base/error.hpp"
#include "base/unix_socket.hpp"
#include "wire/frame.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace {

SourceSocket::SourceSocket(const std::string& path) : path_(path) {
  if (!path.empty()) {
    listener_.reset(listen_unix_anew(path, SOCK_SEQPACKET));
    if (!listener_) throw_errno("cannot listen at '" + path + "'", "choose a new path in a writable folder");
    return;
  }
  const char* runtime = std::getenv("XDG_RUNTIME_DIR");
  if (::geteuid() == 0 && listen_in(local::kSystemFolder)) return;
  if (runtime != nullptr && *runtime != 0 && listen_in(std::string(runtime) + "/hvtrace")) return;
  if (!listen_in(fallback_.emplace().path())) {
    throw_errno("cannot listen at '" + path_ + "'", "set TMPDIR to a short, writable folder");
  }
}

SourceSocket::~SourceSocket() { ::unlink(path_.c_str()); }

bool SourceSocket::listen_in(const std::string& folder) {
  const bool for_all = ::geteuid() == 0;
  ::mkdir(folder.c_str(), 0700);
  if (for_all) ::chmod(folder.c_str(), 0755);
  for (const std::string& name : list_folder(folder)) {
    // Left by a collector that was killed. A live one refuses this type with another error, and sees nothing.
    const std::string other = std::string(folder).append("/").append(name);
    if (name.ends_with(".sock") && !connect_unix(other, SOCK_STREAM) && errno == ECONNREFUSED) {
      ::unlink(other.c_str());
    }
  }
  // It gets its name once it listens, or the sweep above, in another process, could take it for a dead one.
  const std::string draft = folder + "/" + std::to_string(wire::random_id() % 1'000'000'000);
  path_ = draft + ".sock";
  listener_.reset(listen_unix(draft, SOCK_SEQPACKET));
  return listener_ && ::chmod(draft.c_str(), for_all ? 0666 : 0600) == 0 &&
         ::rename(draft.c_str(), path_.c_str()) == 0;
}

bool SourceSocket::has_waiting() const {
  pollfd listener{listener_.get(), POLLIN, 0};
  return ::poll(&listener, 1, 0) > 0;
}

bool SourceSocket::is_full() const { return !connect_unix(path_, SOCK_SEQPACKET) && errno == EAGAIN; }

}  // namespace hvtrace
