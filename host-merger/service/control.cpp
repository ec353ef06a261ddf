#include "service/control.hpp"

#include <algorithm>
#include <thread>

#include "base/command_line.hpp"
#include "base/unix_socket.hpp"
#include "service/access.hpp"
#include "service/silence.hpp"
#include "wire/codec.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace::service {
namespace {

// Two bytes of a packet can stand for hundreds in memory. The longest real message needs a quarter of this.
constexpr size_t kMaxDecodedBytes = size_t{1} << 20;
constexpr Nanos kConnectPause = 20ms;
constexpr SilenceLimits kConnectLimits{.running = 10s};

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string user_folder() {
  const std::string runtime = variable("XDG_RUNTIME_DIR");
  return runtime.empty() ? "" : runtime + "/hvtrace";
}

// A service that accepts nothing fills its queue with the clients that have given up on it.
Fd connect_in(const std::string& folder) {
  std::optional<Silence> silence;
  for (;;) {
    Fd connection = connect_unix(control_path(folder), SOCK_SEQPACKET);
    if (connection || errno != EAGAIN) return connection;
    // Its other socket can still tell who it is.
    if (!silence)
      silence.emplace("the service",
                      Pid{peer_of(connect_unix(source_socket_path(folder), SOCK_SEQPACKET)).pid});
    if (silence->outlasts(kConnectPause, kConnectLimits)) throw NoAnswer(silence->complaint());
    std::this_thread::sleep_for(kConnectPause);
  }
}

}  // namespace

bool fits_in_packet(const Message& message) { return codec::encode(message).size() <= kMaxPacketBytes; }

bool send(const Fd& connection, const Message& message, int passed) {
  const std::string bytes = codec::encode(message);
  errno = EMSGSIZE;
  return bytes.size() <= kMaxPacketBytes && send_packet(connection, bytes, passed);
}

std::optional<Message> decode(std::string_view packet) {
  std::vector<Message> messages = codec::decode_all<Message>(packet, kMaxDecodedBytes);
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

std::string source_socket_path(const std::string& folder) { return folder + "/service.sock"; }

Fd connect() {
  const std::string chosen = variable(kFolderVariable);
  for (const std::string& folder :
       chosen.empty() ? std::vector<std::string>{local::kSystemFolder, user_folder()} : std::vector{chosen}) {
    Fd connection = folder.empty() ? Fd{} : connect_in(folder);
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

void add_note(Answer& answer, const std::string& text) {
  if (answer.notes.size() < kMaxNotesInAnswer) answer.notes.push_back(text.substr(0, kMaxNoteBytes));
}

Answer answer_for_exception() {
  const auto text_of = [](const std::exception& error) {
    return std::string(error.what()).substr(0, kMaxErrorBytes);
  };
  try {
    throw;
  } catch (const Forbidden& error) {
    return {Outcome::kForbidden, text_of(error)};
  } catch (const UsageError& error) {
    return {Outcome::kWrongUsage, text_of(error)};
  } catch (const std::exception& error) {
    return {Outcome::kFailed, text_of(error)};
  }
}

void take(const Answer& answer) {
  for (const std::string& note : answer.notes) inform(note);
  if (answer.outcome == Outcome::kWrongUsage) throw UsageError(answer.error);
  if (answer.outcome == Outcome::kForbidden) throw Forbidden(answer.error);
  if (answer.outcome != Outcome::kDone) throw Error(answer.error);
}

}  // namespace hvtrace::service
