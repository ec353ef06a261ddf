// What the service and its clients say to each other, one message a packet. docs/wire-protocol.md has the
// order of events. The variants only grow at their ends.
#pragma once

#include <optional>

#include "base/handles.hpp"
#include "recorder/session_config.hpp"

namespace hvtrace::service {

inline constexpr const char* kFolderVariable = "HVTRACE_SERVICE";
inline constexpr size_t kMaxSessionNameBytes = 64;
// With these an answer always fits in a packet.
inline constexpr size_t kMaxErrorBytes = 4000;
inline constexpr size_t kMaxNoteBytes = 1000;
inline constexpr size_t kMaxNotesInAnswer = 100;

// Makes the connection a session and starts it, or changes what it records. The session ends with the
// connection.
struct Begin {
  std::string name;  // Empty for one that takes no orders.
  SessionConfig config;
  std::string mode{};  // These two are for `status`.
  std::vector<std::string> outputs{};
  // The answer brings the descriptor of a new stream. Otherwise the last one goes on.
  bool new_stream = true;
  // The request brings the descriptor of a StreamRing, which the service may use for the new stream.
  bool offers_ring = false;

  static void members(auto& self, auto&& visit) {
    visit(self.name, self.config, self.mode, self.outputs, self.new_stream, self.offers_ring);
  }
};

// Stops the connection's session. The stream's end is the answer.
struct End {};

// kReplace is kRemove, unless the session runs or holds records that nobody has read.
enum class Verb : uint8_t { kStop, kResume, kUpdate, kSnapshot, kClear, kRemove, kReplace, kLast = kReplace };

// For a named session. The service checks who may give it, and passes it on. A snapshot is written, as a
// stream, to the descriptor that comes with the order.
struct Order {
  std::string name;
  Verb verb = Verb::kStop;
  std::vector<std::string> patterns{};  // These three for kUpdate; what is empty stays as it is.
  std::vector<wire::MachineProcess> processes{};
  bool all_processes = false;
  uint64_t ticket = 0;          // The service sets these three: for the answer,
  Nanos given{};                // on the session's clock,
  bool wants_progress = false;  // and if it understands Progress.

  static void members(auto& self, auto&& visit) {
    visit(self.name, self.verb, self.patterns, self.processes, self.all_processes, self.ticket, self.given,
          self.wants_progress);
  }
};

enum class Outcome : uint8_t {
  kDone,
  kFailed,
  kWrongUsage,
  kForbidden,
  kNoSuchSession,
  kLast = kNoSuchSession
};

struct Answer {
  Outcome outcome = Outcome::kDone;
  std::string error{};
  std::vector<std::string> notes{};  // For the user.
  std::string source_socket{};
  uint64_t ticket = 0;
  std::vector<std::string> unknown_vms{};  // Those of an AskList that the service has no link to.
  Pid keeper = kNoPid;                     // Who carried out an order.

  static void members(auto& self, auto&& visit) {
    visit(self.outcome, self.error, self.notes, self.source_socket, self.ticket, self.unknown_vms,
          self.keeper);
  }
};

// What a session has to say when nobody has asked, such as that a trigger fired.
struct Note {
  std::string text;
  bool is_failure = false;  // It is the error that the session has stopped with.

  static void members(auto& self, auto&& visit) { visit(self.text, self.is_failure); }
};

struct AskStatus {};

// The answer brings a stream of listings, for the host and for those of these VMs that the service has.
struct AskList {
  std::vector<std::string> vms;
  std::string file{};  // If set, the listings are of this file's static probes, and only for the VMs.

  static void members(auto& self, auto&& visit) { visit(self.vms, self.file); }
};

struct SessionStatus {
  std::string name;
  Uid owner = kNoUid;
  Pid keeper = kNoPid;
  bool running = false;
  std::string mode{};
  std::vector<std::string> outputs{};
  std::vector<std::string> patterns{};
  uint64_t records = 0;
  uint64_t lost = 0;
  uint64_t backlog_bytes = 0;
  std::string last_note{};
  std::string error{};

  static void members(auto& self, auto&& visit) {
    visit(self.name, self.owner, self.keeper, self.running, self.mode, self.outputs, self.patterns,
          self.records, self.lost, self.backlog_bytes, self.last_note, self.error);
  }
};

struct Status {
  Pid pid = kNoPid;
  Nanos uptime{};
  uint64_t held_bytes = 0;
  std::vector<SessionStatus> sessions{};
  std::vector<MachineStatus> machines{};

  static void members(auto& self, auto&& visit) {
    visit(self.pid, self.uptime, self.held_bytes, self.sessions, self.machines);
  }
};

// An order takes time, and is getting somewhere. From its keeper to the service, and on to who gave it.
struct Progress {};

using Message =
    std::variant<Begin, End, Order, Answer, Note, AskStatus, AskList, Status, Progress, StartReport>;

bool fits_in_packet(const Message& message);
// Never blocks. False if the peer is gone, or reads nothing.
bool send(const Fd& connection, const Message& message, int passed = -1);
// Nothing for a type that it does not know. Throws ProtocolError.
std::optional<Message> decode(std::string_view packet);

// Where this user's service listens: $HVTRACE_SERVICE, /run/hvtrace or $XDG_RUNTIME_DIR/hvtrace. Throws
// Error.
std::string own_folder();
std::string control_path(const std::string& folder);
std::string source_socket_path(const std::string& folder);
// To the first service that listens, if it runs as root or as this user. Empty if there is none. Throws Error
// for one that takes no more connections.
Fd connect();

// Throws UsageError.
void check_session_name(const std::string& name);

// Cuts it to size, and leaves it out if there are too many.
void add_note(Answer& answer, const std::string& text);
// The answer that stands for the exception being handled.
Answer answer_for_exception();
// Shows the notes, and throws the error, if there is one.
void take(const Answer& answer);

}  // namespace hvtrace::service
