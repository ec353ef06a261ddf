#include "service/control.hpp"

#include <algorithm>

#include "base/command_line.hpp"
#include "base/unix_socket.hpp"
#include "service/access.hpp"
#include "wire/codec.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace::service {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string user_folder() {
  const std::string runtime = variable("XDG_RUNTIME_DIR");
  return runtime.empty() ? "" : runtime + "/hvtrace";
}

}  // namespace

bool send(const Fd& connection, const Message& message, int passed) {
  const std::string bytes = codec::encode(message);
  errno = EMSGSIZE;
  return bytes.size() <= kMaxPacketBytes && send_packet(connection, bytes, passed);
}

std::optional<Message> decode(std::string_view packet) {
  std::vector<Message> messages = codec::decode_all<Message>(packet);
  if (messages.empty()) return std::nullopt;
  return std::move(messages.front());
}

std::string own_folder() {
  if (std::string chosen = variable(kFolderVariable); !chosen.empty()) return chosen;
  if (::geteuid() == 0) return local::kSystemFolder;
  if (user_folder().empty())
    throw Error("there is no folder to listen in; run as root, or set XDG_RUNTIME_DIR or HVTRACE_SERVICE");
  return user_folder();
}

std::string control_path(const std::string& folder) { return folder + "/control"; }

Fd connect() {
  const std::string chosen = variable(kFolderVariable);
  for (const std::string& folder :
       chosen.empty() ? std::vector<std::string>{local::kSystemFolder, user_folder()} : std::vector{chosen}) {
    Fd connection = folder.empty() ? Fd{} : connect_unix(control_path(folder), SOCK_SEQPACKET);
    if (connection && is_root_or_self(Uid{peer_of(connection).uid})) return connection;
  }
  return {};
}

void check_session_name(const std::string& name) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  if (name.empty() || name.size() > kMaxSessionNameBytes || name.front() == '.' ||
      !std::all_of(name.begin(), name.end(), allowed)) {
    throw UsageError("'" + name.substr(0, 2 * kMaxSessionNameBytes) +
                     "' cannot name a session; use up to 64 letters, digits, '-', '_' and '.'");
  }
}

Answer answer_for_exception() {
  try {
    throw;
  } catch (const Forbidden& error) {
    return {Outcome::kForbidden, error.what()};
  } catch (const UsageError& error) {
    return {Outcome::kWrongUsage, error.what()};
  } catch (const std::exception& error) {
    return {Outcome::kFailed, error.what()};
  }
}

void take(const Answer& answer) {
  for (const std::string& note : answer.notes) inform(note);
  if (answer.outcome == Outcome::kWrongUsage) throw UsageError(answer.error);
  if (answer.outcome == Outcome::kForbidden) throw Forbidden(answer.error);
  if (answer.outcome != Outcome::kDone) throw Error(answer.error);
}

}  // namespace hvtrace::service
