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
constexpr size_t kMaxNotesInAnswer = 100;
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

void add_note(Answer& answer, const std::string& text) {
  if (answer.notes.size() < kMaxNotesInAnswer) answer.notes.push_back(text.substr(0, 2 * kMaxLabelBytes));
}

class StreamOutput final : public SessionOutput {
 public:
  StreamOutput(EventLoop& loop, Fd socket, std::optional<StreamRing> ring)
      : stream_(loop, std::move(socket), std::move(ring)) {}

  size_t backlog() const override { return stream_.backlog(); }
  void begin_run() override { stream_.begin_run(); }
  void write(const SharedBatch& batch) override { stream_.write(batch); }
  void flush() override { stream_.flush(); }
  void finish() override { stream_.finish(); }

 private:
  StreamWriter stream_;
};

}  // namespace

// While it lives, the service's messages are notes in an answer. Several may live at once.
class Server::NoteTaker {
 public:
  NoteTaker(Server& server, Answer& answer) : server_(server), answer_(answer) {
    server.note_takers_.push_back(&answer);
    if (server.tap_) return;
    server.tap_.emplace([&server](const std::string& text) {
      for (Answer* taker : server.note_takers_) add_note(*taker, text);
    });
  }
  NoteTaker(const NoteTaker&) = delete;
  ~NoteTaker() {
    std::erase(server_.note_takers_, &answer_);
    if (server_.note_takers_.empty()) server_.tap_.reset();
  }

 private:
  Server& server_;
  Answer& answer_;
};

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

Server::Server(EventLoop& loop, const std::string& folder, std::string group, bool precise_sync)
    : loop_(loop),
      group_(std::move(group)),
      started_(absolute_now()),
      listener_(folder),
      recorder_(loop, {.precise_sync = precise_sync, .source_socket = folder + "/service.sock"}) {
  ::chmod(recorder_.socket_path().c_str(), ::geteuid() == 0 ? 0666 : 0600);
}

void Server::accept() {
  Fd connection{::accept4(listener_.socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)};
  if (!connection) return;
  const Peer peer = identify(connection);
  const uint64_t number = ++accepted_;
  const auto client = std::make_shared<Client>(Client{number, std::move(connection), peer});
  client->heard = absolute_now();
  clients_[number] = client;
  jobs_.push_back(loop_.spawn(admit(client)));
}

Task<> Server::admit(std::shared_ptr<Client> client) {
  Peer& peer = client->peer;
  const auto is_alike = [&](const auto& entry) { return entry.second->peer.user == peer.user; };
  const auto is_unranked = [&](const auto& entry) { return is_alike(entry) && !entry.second->readable; };
  const auto count = [this](const auto& holds) {
    return static_cast<size_t>(std::count_if(clients_.begin(), clients_.end(), holds));
  };
  // Looking up a group may take a directory server, so one user's look-ups must not pile up.
  if (!peer.privileged() && count(is_unranked) <= kMaxClientsOfAUser && clients_.size() <= kMaxClients) {
    Task<bool> lookup = group_lookups_.run(
        [groups = groups_of(client->connection), name = group_] { return has_group(groups, name); });
    const bool is_member = co_await lookup;
    if (is_member) peer.rank = Rank::kMember;
    if (!client->connection) co_return;
  }
  if (peer.privileged() ? clients_.size() > kMaxClients
                        : clients_.size() > kMaxClients / 2 || count(is_alike) > kMaxClientsOfAUser) {
    answer(*client,
           Answer{Outcome::kFailed, "the service has too many connections; end some, and try again"});
    co_return drop(*client);
  }
  client->readable = loop_.on_readable(client->connection.get(), [this, number = client->number] {
    receive(std::shared_ptr(clients_.at(number)));
  });
}

// A client can pass a descriptor whose last close blocks, and can leave one unread in its connection.
void Server::close_later(Fd fd) {
  if (fd) closer_.post([doomed = std::make_shared<Fd>(std::move(fd))] { doomed->reset(); });
}

void Server::drop(Client& client) {
  if (!client.connection) return;
  client.readable.reset();
  ::shutdown(client.connection.get(), SHUT_RDWR);
  close_later(std::move(client.connection));
  if (client.session) recorder_.abandon(*client.session);
  for (const auto& [number, other] : Clients(clients_)) {
    if (other->awaited == client.number)
      answer(*other, Answer{Outcome::kFailed, "the session's keeper has ended"});
  }
  clients_.erase(client.number);
}

void Server::drop_the_stuck() {
  for (const auto& [number, client] : Clients(clients_)) {
    const bool idle = !client->session && !client->busy && client->awaited == 0;
    if (client->session && client->session->choked()) {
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

void Server::start_job(const std::shared_ptr<Client>& client, Job job) {
  if (std::exchange(client->busy, true)) throw ProtocolError("a request came before the last was answered");
  jobs_.push_back(loop_.spawn(run_job(client, std::move(job))));
}

Task<> Server::run_job(std::shared_ptr<Client> client, Job job) {
  Reply reply{{.source_socket = recorder_.socket_path()}};
  try {
    const bool finished =
        co_await loop_.unless([&] { return ending_ || !client->connection; }, job(*client, reply));
    if (!finished) throw Error("the service is ending");
  } catch (const Error&) {
    const Answer failure = answer_for_exception();
    reply.answer.outcome = failure.outcome;
    reply.answer.error = failure.error;
  }
  client->busy = client->starting = false;
  client->starting_name.clear();
  // The connection may have ended just as its session began.
  if (!client->connection && client->session) recorder_.abandon(*client->session);
  answer(*client, reply.answer, reply.passed.get());
}

void Server::receive(const std::shared_ptr<Client>& client) {
  Packet packet = receive_packet(client->connection);
  if (packet.status == Packet::Status::kNone) return;
  if (packet.status == Packet::Status::kClosed) return drop(*client);
  Client& from = *client;
  const Overloaded handle{
      [&](Begin& request) {
        if (request.new_stream && request.offers_ring) consider_ring(from, packet.passed);
        start_job(client,
                  [this, request](Client& asker, Reply& reply) { return begin(asker, request, reply); });
      },
      [&](AskList& request) {
        start_job(client,
                  [this, request](Client& asker, Reply& reply) { return list(asker, request, reply); });
      },
      [&](End&) {
        if (from.session) recorder_.end(*from.session);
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
  close_later(std::move(packet.passed));
}

void Server::check_room_for(const Client& client, const std::string& name) const {
  size_t all = 0;
  size_t own = 0;
  for (const auto& [number, other] : clients_) {
    if ((!other->session && !other->starting) || other.get() == &client) continue;
    const bool has_name = other->begun.name == name || other->starting_name == name;
    if (!name.empty() && has_name && share_names(client.peer, other->peer))
      throw Error("there is a session '" + name + "' already; choose another name");
    ++all;
    own += other->peer.user == client.peer.user ? 1U : 0U;
  }
  if (client.peer.privileged() ? all >= kMaxSessions : all >= kMaxSessions / 2 || own >= kMaxSessionsOfAUser)
    throw Error("there are too many sessions; remove one with `hvtrace stop --remove NAME`");
}

// A ring's pages count in the service's memory too, and its owner could make them slow to touch.
void Server::consider_ring(Client& client, const Fd& memory) {
  constexpr ptrdiff_t kMaxRings = 4;
  const auto has_ring = [](const auto& other) { return other.second->has_ring; };
  if (!client.peer.privileged() || std::count_if(clients_.begin(), clients_.end(), has_ring) >= kMaxRings)
    return;
  client.offered_ring = StreamRing::attach(memory);
  client.has_ring |= client.offered_ring.has_value();
}

Task<> Server::begin(Client& client, Begin request, Reply& reply) {
  if (!request.name.empty()) check_session_name(request.name);
  check_room_for(client, request.name);
  if (request.new_stream ? client.session && client.session->running() : !client.session)
    throw Error("the session is not in a state for that");
  client.starting = true;
  client.starting_name = request.name;
  SessionConfig config;
  {
    const MessageTap tap([&](const std::string& text) { add_note(reply.answer, text); });
    config = permit(request.config, client.peer, group_);
  }
  // What is said from here on may be about any machine.
  std::optional<NoteTaker> notes;
  if (client.peer.privileged()) notes.emplace(*this, reply.answer);

  std::shared_ptr<Session> session = client.session;
  std::pair<Fd, Fd> stream;
  if (request.new_stream) {
    stream = make_stream();
    session = recorder_.open(std::make_unique<StreamOutput>(loop_, std::move(stream.first),
                                                            std::exchange(client.offered_ring, std::nullopt)),
                             config.absolute_clock);
  }
  session->reader = client.peer.pid;
  co_await recorder_.begin(session, config);
  client.session = session;
  client.begun = {request.name, {}, request.mode.substr(0, 16), shortened(request.outputs)};
  reply.passed = std::move(stream.second);
}

Task<> Server::list(Client& client, AskList request, Reply& reply) {
  // The agent opens the file as its guest's root.
  if (!request.file.empty() && client.peer.rank == Rank::kMember)
    throw Forbidden("the service lists the probes of a guest's file for root alone");
  for (const std::string& vm : request.vms) {
    if (!client.peer.privileged() || !recorder_.has_vm(vm)) reply.answer.unknown_vms.push_back(vm);
  }
  const Uid user = client.peer.privileged() ? kNoUid : client.peer.user;
  const Recorder::Listings listings = co_await recorder_.list(request.vms, user, request.file);
  std::pair<Fd, Fd> stream = make_stream();
  client.listing = std::make_unique<StreamWriter>(loop_, std::move(stream.first));
  for (const auto& [machine, listing] : listings) client.listing->list(machine, listing);
  client.listing->finish();
  reply.passed = std::move(stream.second);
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
  order.given = keeper->session->now();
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
    if (!client->session || (!asker.privileged() && client->peer.user != asker.user)) continue;
    const Session& session = *client->session;
    const Begin& begun = client->begun;
    const bool shared = begun.name.empty() || share_names(asker, client->peer);
    status.sessions.push_back({begun.name + (shared ? "" : "@" + std::to_string(raw(client->peer.user))),
                               client->peer.user, client->peer.pid, session.running(), begun.mode,
                               begun.outputs, shortened(session.config().sources.patterns),
                               session.total().written, session.total().lost, session.backlog(),
                               client->last_note});
  }
  if (!asker.privileged()) return status;
  status.held_bytes = recorder_.held_bytes();
  status.machines = recorder_.machines();
  status.machines.resize(std::min(status.machines.size(), kMaxMachinesShown));
  return status;
}

Task<> Server::run(std::function<bool()> interrupted) {
  accepting_ = loop_.on_readable(listener_.socket.get(), [this] { accept(); });
  sweeping_ = loop_.every(1s, [this] { drop_the_stuck(); });
  const auto has_ended = [](const Task<>& job) { return !job.running(); };
  while (!interrupted()) {
    co_await loop_.until([&] { return interrupted() || std::any_of(jobs_.begin(), jobs_.end(), has_ended); });
    jobs_.remove_if(has_ended);
  }
  ending_ = true;
  accepting_.reset();
  const auto is_busy = [](const auto& entry) { return entry.second->busy; };
  co_await loop_.until([&] { return std::none_of(clients_.begin(), clients_.end(), is_busy); });
  co_await recorder_.shut_down();
  const auto unread = [](const auto& entry) {
    return entry.second->session && entry.second->session->backlog() > 0;
  };
  co_await loop_.until([&] { return std::none_of(clients_.begin(), clients_.end(), unread); },
                       kLastReadPatience);
}

}  // namespace hvtrace::service
