#include "service/dispatcher.hpp"

#include <algorithm>

#include "base/machine_clock.hpp"
#include "base/overloaded.hpp"

namespace hvtrace::service {
namespace {

// Users outside the group have half of each between them, so that they cannot lock root out.
struct Quota {
  size_t all;
  size_t of_outsider;
};
constexpr Quota kSessionQuota{64, 8};
constexpr Quota kClientQuota{512, 32};
constexpr Quota kListingByteQuota{size_t{64} << 20, size_t{4} << 20};
// A ring's pages count in the service's memory too, and its owner could make them slow to touch.
constexpr ptrdiff_t kMaxRings = 4;
// A status must fit in one packet.
constexpr size_t kMaxLabelBytes = 400;
constexpr size_t kMaxMachinesShown = 512;
// For a connection that is no session and waits for nothing.
constexpr Nanos kIdlePatience = 60s;

// `use` gives how much of the quota a client has.
bool has_room(const auto& clients, const Peer& peer, const Quota& quota, const auto& use) {
  size_t all = 0;
  size_t outsiders = 0;
  size_t own = 0;
  for (const auto& [number, client] : clients) {
    const size_t used = use(*client);
    all += used;
    if (client->peer.privileged()) continue;
    outsiders += used;
    if (client->peer.user == peer.user) own += used;
  }
  return all < quota.all && (peer.privileged() || (outsiders < quota.all / 2 && own < quota.of_outsider));
}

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

}  // namespace

void refuse_as_too_many(const PeerSocket& connection) {
  send(connection.fd(),
       Answer{Outcome::kFailed, "the service has too many connections; end some, and try again"});
}

// While it lives, the service's messages are notes in an answer. Several may live at once.
class Dispatcher::NoteTaker {
 public:
  NoteTaker(Dispatcher& dispatcher, Answer& answer) : dispatcher_(dispatcher), answer_(answer) {
    dispatcher.note_takers_.push_back(&answer);
    if (dispatcher.tap_) return;
    dispatcher.tap_.emplace([&dispatcher](const std::string& text) {
      for (Answer* taker : dispatcher.note_takers_) add_note(*taker, text);
    });
  }
  NoteTaker(const NoteTaker&) = delete;
  ~NoteTaker() {
    std::erase(dispatcher_.note_takers_, &answer_);
    if (dispatcher_.note_takers_.empty()) dispatcher_.tap_.reset();
  }

 private:
  Dispatcher& dispatcher_;
  Answer& answer_;
};

Dispatcher::Dispatcher(EventLoop& loop, Backend& backend, std::string group)
    : loop_(loop),
      backend_(backend),
      group_(std::move(group)),
      started_(absolute_now()),
      reaping_(loop.spawn(reap_jobs())) {}

void Dispatcher::add(PeerSocket connection, const Peer& peer) {
  // To the recorder, that id stands for all users.
  if (peer.user == kNoUid) return;
  if (!has_room(clients_, peer, kClientQuota, [](const Client&) { return size_t{1}; }))
    return refuse_as_too_many(connection);
  const uint64_t number = ++accepted_;
  const auto client = std::make_shared<Client>(Client{number, std::move(connection), peer});
  try {
    client->readable = loop_.on_readable(client->connection.get(),
                                         [this, number] { receive(std::shared_ptr(clients_.at(number))); });
  } catch (const Error&) {
    return refuse_as_too_many(client->connection);
  }
  clients_[number] = client;
}

void Dispatcher::drop(Client& client) {
  if (!client.connection) return;
  client.readable.reset();
  client.connection.reset();
  client.errand.reset();
  if (client.session) client.session->abandon();
  const std::string failure = client.failure.empty() ? "" : ", after this error: " + client.failure;
  // Nobody may ever ask for it now. Other users must not be able to fill the log.
  if (!failure.empty() && client.peer.privileged())
    warn("the session '" + client.begun.name + "' has ended" + failure);
  for (const auto& [number, other] : Clients(clients_)) {
    if (other->errand && other->errand->keeper == client.number)
      end_errand(*other, {Outcome::kFailed, "the session's keeper has ended" + failure});
  }
  clients_.erase(client.number);
}

void Dispatcher::sweep() {
  if (last_reads_for_) *last_reads_for_ += kSweepPeriod;
  for (const auto& [number, client] : Clients(clients_)) {
    if (!client->connection) continue;
    if (client->session && client->session->state().choked) {
      warn("ending the session of process " + std::to_string(raw(client->peer.pid)) +
           ", which reads nothing");
      drop(*client);
    } else if (client->last_read) {
      watch_last_read(*client);
    } else if (client->errand) {
      watch_errand(*client);
    } else if (!client->session && !client->busy && (client->idle_for += kSweepPeriod) > kIdlePatience) {
      drop(*client);
    }
  }
  for (const auto& [number, client] : clients_) client->progressed = false;
}

void Dispatcher::answer(Client& client, const Message& message, int passed) {
  client.idle_for = 0ns;
  if (client.connection && !send(client.connection.fd(), message, passed)) drop(client);
}

void Dispatcher::start_job(const std::shared_ptr<Client>& client, Job job) {
  if (ending_) throw Error("the service is ending; try again once it has been started anew");
  client->busy = true;
  job.answer.source_socket = backend_.socket_path();
  jobs_.push_back(loop_.spawn(run_job(client, std::move(job))));
}

Task<> Dispatcher::run_job(std::shared_ptr<Client> client, Job job) {
  Task<> work = std::holds_alternative<Begin>(job.request) ? begin(*client, job) : list(*client, job);
  try {
    const bool finished =
        co_await loop_.unless([&] { return ending_ || !client->connection; }, std::move(work));
    if (!finished) throw Error("the service is ending");
  } catch (const std::exception&) {
    const Answer failure = answer_for_exception();
    job.answer.outcome = failure.outcome;
    job.answer.error = failure.error;
  }
  client->busy = false;
  client->starting_as.reset();
  // The connection may have ended just as its session began.
  if (!client->connection && client->session) client->session->abandon();
  answer(*client, job.answer, job.stream.get());
}

Task<> Dispatcher::reap_jobs() {
  const auto has_ended = [](const Task<>& job) { return !job.running(); };
  for (;;) {
    co_await loop_.until([&] { return std::any_of(jobs_.begin(), jobs_.end(), has_ended); });
    jobs_.remove_if(has_ended);
  }
}

Task<> Dispatcher::stop_working() {
  ending_ = true;
  co_await loop_.until([this] { return jobs_.empty(); });
}

void Dispatcher::receive(const std::shared_ptr<Client>& client) {
  PeerPacket packet = client->connection.receive();
  if (packet.status == Packet::Status::kNone) return;
  if (packet.no_room) {
    answer(*client, Answer{Outcome::kFailed,
                           "the service cannot take another descriptor from this user; raise its `ulimit "
                           "-n`, or end the program whose files hang"});
  }
  if (packet.status == Packet::Status::kClosed) return drop(*client);
  try {
    std::optional<Message> message = decode(packet.bytes);
    if (!message)
      throw Error("the service does not know this request; restart it, so that it is as new as this program");
    handle(client, std::move(*message), packet.passed);
  } catch (const ProtocolError&) {
    drop(*client);
  } catch (const std::exception&) {
    answer(*client, answer_for_exception());
  }
}

void Dispatcher::handle(const std::shared_ptr<Client>& client, Message message, PassedFd& passed) {
  Client& from = *client;
  const auto check_turn = [&] {
    if (from.busy || from.errand) throw ProtocolError("a request came before the last was answered");
  };
  const Overloaded handlers{
      [&](Begin& request) {
        check_turn();
        const bool offers_ring = request.new_stream && request.offers_ring;
        start_job(client, {std::move(request), offers_ring ? take_ring(from, passed) : std::nullopt});
      },
      [&](AskList& request) {
        check_turn();
        start_job(client, {std::move(request)});
      },
      [&](AskStatus&) {
        check_turn();
        answer(from, status_for(from.peer));
      },
      [&](Order& order) {
        check_turn();
        relay(from, std::move(order), passed);
      },
      [&](End&) {
        if (from.session) from.session->end();
      },
      [&](Answer& result) { relay(from, result); },
      [&](Note& note) {
        from.last_note = note.text.substr(0, kMaxLabelBytes);
        if (note.is_failure && from.session) from.failure = from.last_note;
      },
      [&](Progress&) { from.progressed = true; },
      [](StartReport&) { throw ProtocolError("a client sent a report"); },
      [](Status&) { throw ProtocolError("a client sent a status"); },
  };
  std::visit(handlers, message);
}

std::optional<StreamRing> Dispatcher::take_ring(const Client& client, PassedFd& passed) const {
  const auto has_ring = [&](const auto& other) {
    return other.second->has_ring && other.first != client.number;
  };
  if (!client.peer.privileged() || std::count_if(clients_.begin(), clients_.end(), has_ring) >= kMaxRings)
    return std::nullopt;
  return StreamRing::attach(passed.take_memory());
}

void Dispatcher::check_room_for(const Client& client, const std::string& name) const {
  for (const auto& [number, other] : clients_) {
    const bool has_name = other->begun.name == name || other->starting_as == name;
    const bool clashes = share_names(client.peer, other->peer) || share_names(other->peer, client.peer);
    if (!name.empty() && has_name && number != client.number && clashes)
      throw Error("there is a session '" + name + "' already; choose another name");
  }
  const auto places = [&](const Client& other) -> size_t {
    return &other != &client && (other.session || other.starting_as) ? 1 : 0;
  };
  if (!has_room(clients_, client.peer, kSessionQuota, places))
    throw Error("there are too many sessions; remove one with `hvtrace stop --remove NAME`");
}

Task<> Dispatcher::begin(Client& client, Job& job) {
  const Begin& request = std::get<Begin>(job.request);
  if (!request.name.empty()) check_session_name(request.name);
  check_room_for(client, request.name);
  if (request.new_stream ? client.session && client.session->state().running : !client.session)
    throw Error("the session is not in a state for that");
  client.starting_as = request.name;
  SessionConfig config;
  {
    const MessageTap tap([&](const std::string& text) { add_note(job.answer, text); });
    config = permit(request.config, client.peer, group_);
  }
  // What is said from here on may be about any machine.
  std::optional<NoteTaker> notes;
  if (client.peer.privileged()) notes.emplace(*this, job.answer);

  std::shared_ptr<BackendSession> session = client.session;
  std::pair<Fd, Fd> stream;
  if (request.new_stream) {
    stream = make_stream();
    client.has_ring |= job.ring.has_value();
    session = backend_.open(std::move(stream.first), std::exchange(job.ring, std::nullopt),
                            config.absolute_clock, client.peer.pid);
  }
  // The session is the client's or this job's, so it does not outlive the client.
  session->on_start_report = [&client, is_wanted = config.takes_start_report](const StartReport& report) {
    if (is_wanted && client.connection) send(client.connection.fd(), report);
  };
  co_await session->begin(config);
  client.session = session;
  client.begun = {request.name, {}, request.mode.substr(0, 16), shortened(request.outputs)};
  if (client.last_note == std::exchange(client.failure, {})) client.last_note.clear();
  job.stream = std::move(stream.second);
}

Task<> Dispatcher::list(Client& client, Job& job) {
  const AskList& request = std::get<AskList>(job.request);
  // The agent opens the file as its guest's root.
  if (!request.file.empty() && client.peer.rank == Rank::kMember)
    throw Forbidden("the service lists the probes of a guest's file for root alone");
  for (const std::string& vm : request.vms) {
    if (!client.peer.privileged() || !backend_.has_vm(vm)) job.answer.unknown_vms.push_back(vm);
  }
  const Uid user = client.peer.privileged() ? kNoUid : client.peer.user;
  const Backend::Listings listings = co_await backend_.list(request.vms, user, request.file);
  client.listing.reset();
  const auto unread = [](const Client& other) { return other.listing ? other.listing->backlog() : 0; };
  if (!has_room(clients_, client.peer, kListingByteQuota, unread))
    throw Error("too many lists are waiting to be read; end the commands that asked for them");
  std::pair<Fd, Fd> stream = make_stream();
  client.listing = std::make_unique<StreamWriter>(loop_, std::move(stream.first));
  for (const auto& [machine, listing] : listings) client.listing->list(machine, listing);
  client.listing->finish();
  job.stream = std::move(stream.second);
}

Status Dispatcher::whole_status() { return status_for({.user = Uid{::geteuid()}, .rank = Rank::kOwner}); }

Status Dispatcher::status_for(const Peer& asker) {
  Status status{Pid{::getpid()}, absolute_now() - started_};
  for (const auto& [number, client] : clients_) {
    const Peer& owner = client->peer;
    if (!client->session || (!asker.privileged() && !share_names(asker, owner))) continue;
    const BackendSession::State state = client->session->state();
    const Begin& begun = client->begun;
    const bool shared = begun.name.empty() || share_names(asker, owner);
    const bool is_held = client->failure.empty() && is_stopped(owner.pid);
    status.sessions.push_back({begun.name + (shared ? "" : "@" + std::to_string(raw(owner.user))), owner.user,
                               owner.pid, state.running, begun.mode, begun.outputs,
                               shortened(client->session->config().sources.patterns), state.records,
                               state.lost, state.backlog, client->last_note,
                               is_held ? say_stopped("its reader", owner.pid) : client->failure});
  }
  if (!asker.privileged()) return status;
  status.held_bytes = backend_.held_bytes();
  status.machines = backend_.machines();
  status.machines.resize(std::min(status.machines.size(), kMaxMachinesShown));
  while (!status.machines.empty() && !fits_in_packet(status))
    status.machines.resize(status.machines.size() * 7 / 8);
  return status;
}

}  // namespace hvtrace::service
