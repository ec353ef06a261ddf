#include "vm/address.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "base/unix_socket.hpp"

namespace hvtrace {

VmAddress::VmAddress(const std::string& written) {
  std::string rest = written;
  if (const size_t equals = rest.find('='); equals < rest.find(':')) {
    name = rest.substr(0, equals);
    rest.erase(0, equals + 1);
  }
  if (!rest.starts_with("unix:") || rest.size() == 5) {
    throw UsageError("cannot reach a VM at '" + written + "'; give [NAME=]unix:PATH");
  }
  path = rest.substr(5);
  if (name.empty()) name = std::filesystem::path(path).stem();
}

Dialer VmAddress::dialer() const {
  return [path = path] {
    Fd stream = connect_unix(path, SOCK_STREAM);
    if (!stream) {
      throw_errno("cannot connect to '" + path + "'", errno == EACCES
                                                          ? "run as a user who may open it"
                                                          : "check the path, and that the VM is running");
    }
    return stream;
  };
}

std::string VmAddress::no_answer(const AgentLink& link) const {
  if (!link.problem().empty()) return name + ": " + link.problem();
  return name + ": no agent answered on '" + path +
         "'; start hvtrace-agent in the guest, and check that no other program is connected";
}

}  // namespace hvtrace
