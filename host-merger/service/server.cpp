#include "service/server.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "base/command_line.hpp"
#include "base/machine_clock.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "base/unix_socket.hpp"

namespace hvtrace::service {
namespace {

// Users outside the group have half of each between them, so that they cannot lock root out.
constexpr size_t kMaxSessions = 64;
constexpr size_t kMaxSessionsOfAUser = 8;
constexpr size_t kMaxClients = 512;
constexpr size_t kMaxClientsOfAUser = 32;
// A status must fit in one packet.
constexpr size_t kMaxLabelBytes = 400;
constexpr size_t kMaxMachinesShown = 512;
// For a connection that is no session and waits for nothing.
constexpr Nanos kSilencePatience = 60s;
// For readers to take the ends of their streams when the service ends.
constexpr Nanos kLastReadPatience = 5s;

// As many as fit.
std::vector<std::string> shortened(const std::vector<std::string>& words) {
  std::vector<std::string> kept;
  size_t bytes = 0;
  for (const std::string& word : words) {
    if ((bytes += word.size() + 4) > kMaxLabelBytes) {
      kept.emplace_back("...");
      break;
    }
    kept.push_back(word);
  }
  return kept;
}

// Root and the group see the same data, and share their sessions' names.
bool share_names(const Peer& a, const Peer& b) { return a.privileged() ? b.privileged() : a.user == b.user; }

HubOptions in_folder(HubOptions options, const std::string& folder) {
  options.source_socket = folder + "/service.sock";
  return options;
}

}  // namespace

Server::Listener::Listener(const std::string& folder) : path(control_path(folder)) {
  const bool for_all = ::geteuid() == 0;
  if (::mkdir(folder.c_str(), 0700) == 0 && for_all) ::chmod(folder.c_str(), 0755);
  socket = listen_unix_anew(path, SOCK_SEQPACKET);
  if (!socket && errno == EADDRINUSE)
    throw Error("a service already listens in '" + folder + "'; `hvtrace status` shows it");
  if (!socket)
    throw_errno("cannot listen at '" + path + "'", "set HVTRACE_SERVICE to a short, writable folder");
  ::chmod(path.c_str(), for_all ? 0666 : 0600);
}

Server::Listener::~Listener() { ::unlink(path.c_str()); }

Server::Server(EventLoop& loop, const std::string& folder, std::string group, HubOptions options)
    : loop_(loop),
      group_(std::move(group)),
      started_(absolute_now()),
      listener_(folder),
      hub_(loop, in_folder(std::move(options), folder)),
      accepting_(loop.on_readable(listener_.socket.get(), [this] { accept(); })),
      sweeping_(loop.every(1s, [this] { drop_the_stuck(); })) {
  ::chmod(hub_.socket_path().c_str(), ::geteuid() == 0 ? 0666 : 0600);
}

void Server::accept() {
  Fd connection{::accept4(listener_.socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)};
  if (!connection) return;
  const Peer peer = identify(connection, group_);
  const auto is_alike = [&](const auto& entry) { return entry.second->peer.user == peer.user; };
  const auto of_user = static_cast<size_t>(std::count_if(clients_.begin(), clients_.end(), is_alike));
  if (peer.privileged() ? clients_.size() >= kMaxClients
                        : clients_.size() >= kMaxClients / 2 || of_user >= kMaxClientsOfAUser) {
    send(connection,
         Answer{Outcome::kFailed, "the service has too many connections; end some, and try again"});
    return;
  }
  const uint64_t number = ++accepted_;
  const auto client = std::make_shared<Client>(Client{number, std::move(connection), peer});
  client->heard = absolute_now();
  client->readable = loop_.on_readable(client->connection.get(),
                                       [this, number] { receive(std::shared_ptr(clients_.at(number))); });
  clients_[number] = client;
}

void Server::drop(Client& client) {
  if (!client.connection) return;
  client.readable.reset();
  client.connection.reset();
  if (client.outlet) hub_.abandon(*client.outlet);
  for (const auto& [number, other] : Clients(clients_)) {
    if (other->awaited == client.number)
      answer(*other, Answer{Outcome::kFailed, "the session's keeper has ended"});
  }
  clients_.erase(client.number);
}

void Server::drop_the_stuck() {
  for (const auto& [number, client] : Clients(clients_)) {
    const bool idle = !client->outlet && !client->queued && client->awaited == 0;
    if (client->outlet && client->outlet->choked()) {
      warn("ending the session of process " + std::to_string(raw(client->peer.pid)) +
           ", which reads nothing");
      drop(*client);
    } else if (idle && absolute_now() - client->heard > kSilencePatience) {
      drop(*client);
    }
  }
}

void Server::answer(Client& client, const Message& message, int passed) {
  client.awaited = 0;
  client.heard = absolute_now();
  if (client.connection && !send(client.connection, message, passed)) drop(client);
}

void Server::queue(const std::shared_ptr<Client>& client, std::function<Fd(Answer&)> job) {
  if (std::exchange(client->queued, true)) throw ProtocolError("a request came before the last was answered");
  (client->peer.privileged() ? jobs_ : jobs_of_others_).emplace_back([this, client, job = std::move(job)] {
    Answer result{.source_socket = hub_.socket_path()};
    Fd passed;
    try {
      if (client->connection) passed = job(result);
    } catch (const Error&) {
      const Answer failure = answer_for_exception();
      result.outcome = failure.outcome;
      result.error = failure.error;
    }
    client->queued = false;
    answer(*client, result, passed.get());
  });
}

void Server::receive(const std::shared_ptr<Client>& client) {
  const Packet packet = receive_packet(client->connection);
  if (packet.status == Packet::Status::kNone) return;
  if (packet.status == Packet::Status::kClosed) return drop(*client);
  Client& from = *client;
  const Overloaded handle{
      [&](Begin& request) {
        queue(client, [this, &from, request](Answer& result) { return begin(from, request, result); });
      },
      [&](AskList& request) {
        queue(client, [this, &from, request](Answer& result) { return list(from, request, result); });
      },
      [&](End&) {
        if (from.outlet) hub_.end(*from.outlet);
      },
      [&](Order& order) { relay(from, std::move(order), packet.passed); },
      [&](Answer& result) { relay(from, result); },
      [&](Note& note) { from.last_note = note.text.substr(0, kMaxLabelBytes); },
      [&](AskStatus&) { answer(from, status_for(from.peer)); },
      [](Status&) { throw ProtocolError("a client sent a status"); },
  };
  try {
    std::optional<Message> message = decode(packet.bytes);
    if (!message)
      throw Error("the service does not know this request; restart it, so that it is as new as this program");
    std::visit(handle, *message);
  } catch (const ProtocolError&) {
    drop(from);
  } catch (const Error&) {
    answer(from, answer_for_exception());
  }
}

void Server::check_room_for(const Client& client, const std::string& name) const {
  size_t all = 0;
  size_t own = 0;
  for (const auto& [number, other] : clients_) {
    if (!other->outlet || other.get() == &client) continue;
    if (!name.empty() && other->begun.name == name && share_names(client.peer, other->peer))
      throw Error("there is a session '" + name + "' already; choose another name");
    ++all;
    own += other->peer.user == client.peer.user ? 1U : 0U;
  }
  if (client.peer.privileged() ? all >= kMaxSessions : all >= kMaxSessions / 2 || own >= kMaxSessionsOfAUser)
    throw Error("there are too many sessions; remove one with `hvtrace stop --remove NAME`");
}

Fd Server::begin(Client& client, const Begin& request, Answer& answer) {
  if (!request.name.empty()) check_session_name(request.name);
  check_room_for(client, request.name);
  if (request.new_stream ? client.outlet && client.outlet->running() : !client.outlet)
    throw Error("the session is not in a state for that");
  std::optional<MessageTap> tap(std::in_place, [&](const std::string& text) {
    if (answer.notes.size() < 100) answer.notes.push_back(text.substr(0, 2 * kMaxLabelBytes));
  });
  const SessionConfig wish = permit(request.wish, client.peer, group_);
  // What is said from here on may be about any machine.
  if (!client.peer.privileged()) tap.reset();

  auto [ours, theirs] = request.new_stream ? make_stream() : std::pair<Fd, Fd>{};
  const auto outlet = request.new_stream ? hub_.open(std::move(ours), wish.absolute_clock) : client.outlet;
  hub_.begin(outlet, wish, [&] {
    if (interrupted_() || !client.connection) throw Error("the service is ending");
  });
  if (!client.connection) hub_.abandon(*outlet);
  client.outlet = outlet;
  client.begun = {request.name, {}, request.mode.substr(0, 16), shortened(request.outputs)};
  return std::move(theirs);
}

Fd Server::list(Client& client, const AskList& request, Answer& answer) {
  for (const std::string& vm : request.vms) {
    if (!client.peer.privileged() || !hub_.has_vm(vm)) answer.unknown_vms.push_back(vm);
  }
  auto [ours, theirs] = make_stream();
  client.listing = std::make_unique<StreamWriter>(loop_, std::move(ours));
  hub_.list(request.vms, client.peer.privileged() ? kNoUid : client.peer.user, *client.listing);
  return std::move(theirs);
}

// Root reaches another user's session as NAME@UID.
Server::Client* Server::find_keeper(const Peer& asker, const std::string& name) const {
  for (const auto& [number, client] : clients_) {
    const std::string& own = client->begun.name;
    if (own.empty()) continue;
    if (own == name && share_names(asker, client->peer)) return client.get();
    if (asker.rank == Rank::kOwner && name == own + "@" + std::to_string(raw(client->peer.user)))
      return client.get();
  }
  return nullptr;
}

void Server::relay(Client& client, Order order, const Fd& passed) {
  if (client.awaited != 0) throw ProtocolError("an order came before the last was answered");
  const Client* keeper = find_keeper(client.peer, order.name);
  if (keeper == nullptr) {
    return answer(client, Answer{Outcome::kNoSuchSession,
                                 "there is no session '" + order.name.substr(0, kMaxLabelBytes) +
                                     "'; `hvtrace status` shows those that there are"});
  }
  order.ticket = client.number;
  order.given = keeper->outlet->now();
  if (!send(keeper->connection, order, passed.get())) throw Error("the session's keeper takes no orders");
  client.awaited = keeper->number;
  client.removes = order.verb == Verb::kRemove || order.verb == Verb::kReplace;
}

void Server::relay(Client& keeper, const Answer& result) {
  const auto asker = clients_.find(result.ticket);
  if (asker == clients_.end() || asker->second->awaited != keeper.number) return;
  const std::shared_ptr<Client> client = asker->second;
  answer(*client, result);
  // Its name is free from this moment.
  if (client->removes && result.outcome == Outcome::kDone) drop(keeper);
}

Status Server::status_for(const Peer& asker) {
  Status status{Pid{::getpid()}, absolute_now() - started_};
  for (const auto& [number, client] : clients_) {
    if (!client->outlet || (!asker.privileged() && client->peer.user != asker.user)) continue;
    const Outlet& outlet = *client->outlet;
    const Begin& begun = client->begun;
    const bool shared = begun.name.empty() || share_names(asker, client->peer);
    status.sessions.push_back({begun.name + (shared ? "" : "@" + std::to_string(raw(client->peer.user))),
                               client->peer.user, client->peer.pid, outlet.running(), begun.mode,
                               begun.outputs, shortened(outlet.wish().sources.patterns),
                               outlet.total().written, outlet.total().lost, outlet.backlog(),
                               client->last_note});
  }
  if (!asker.privileged()) return status;
  status.held_bytes = hub_.held_bytes();
  status.machines = hub_.machines();
  status.machines.resize(std::min(status.machines.size(), kMaxMachinesShown));
  return status;
}

void Server::run(const std::function<bool()>& interrupted) {
  interrupted_ = interrupted;
  while (!interrupted()) {
    loop_.run_until(
        [&] { return interrupted() || hub_.needs_tidying() || !jobs_.empty() || !jobs_of_others_.empty(); });
    if (hub_.needs_tidying()) hub_.tidy();
    Jobs& next = jobs_.empty() ? jobs_of_others_ : jobs_;
    if (next.empty()) continue;
    const std::function<void()> job = std::move(next.front());
    next.pop_front();
    job();
  }
  accepting_.reset();
  for (const auto& [number, client] : clients_) {
    if (client->outlet) hub_.end(*client->outlet);
  }
  hub_.tidy();
  const auto unread = [](const auto& entry) {
    return entry.second->outlet && entry.second->outlet->backlog() > 0;
  };
  loop_.run_until([&] { return std::none_of(clients_.begin(), clients_.end(), unread); }, kLastReadPatience);
}

}  // namespace hvtrace::service
