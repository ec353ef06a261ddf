// The part of the dispatcher that waits for keepers: for their answers, and for their last reads.
#include <algorithm>

#include "service/dispatcher.hpp"

namespace hvtrace::service {
namespace {

constexpr SilenceLimits kErrandLimits{.running = 60s};
constexpr SilenceLimits kLastReadLimits{.running = 10s};
// However slowly its readers go on, the service ends before systemd's 90 s are over.
constexpr Nanos kLongestLastReads = 60s;

std::string keeper_of(const std::string& session) {
  return session.empty() ? "a recording" : "the keeper of '" + session + "'";
}

}  // namespace

// Root reaches another user's session as NAME@UID, and so does a member one of their own from outside the
// group.
Dispatcher::Client* Dispatcher::find_keeper(const Peer& asker, const std::string& name) const {
  for (const auto& [number, client] : clients_) {
    const std::string& own = client->begun.name;
    if (own.empty()) continue;
    if (own == name && share_names(asker, client->peer)) return client.get();
    const bool may_name_user = asker.rank == Rank::kOwner || asker.user == client->peer.user;
    if (may_name_user && name == own + "@" + std::to_string(raw(client->peer.user))) return client.get();
  }
  return nullptr;
}

void Dispatcher::relay(Client& client, Order order, const PassedFd& passed) {
  const Client* keeper = find_keeper(client.peer, order.name);
  if (keeper == nullptr) {
    return answer(client, Answer{Outcome::kNoSuchSession,
                                 "there is no session '" + order.name.substr(0, 2 * kMaxSessionNameBytes) +
                                     "'; `hvtrace status` shows those that there are"});
  }
  const bool is_snapshot = order.verb == Verb::kSnapshot;
  if (is_snapshot && !passed) throw ProtocolError("a snapshot was ordered with no stream");
  order.ticket = ++tickets_;
  order.given = keeper->session->state().now;
  order.wants_progress = true;
  const std::string who = keeper_of(keeper->begun.name);
  if (!send(keeper->connection.fd(), order, is_snapshot ? passed.get() : -1)) {
    if (errno == EMSGSIZE) throw UsageError("the options have more than 128 KiB; give fewer");
    if (is_stopped(keeper->peer.pid)) throw Error(say_stopped(who, keeper->peer.pid));
    throw Error(who + " takes no orders; look at process " + std::to_string(raw(keeper->peer.pid)));
  }
  client.errand.emplace(Errand{order.ticket, keeper->number, order.verb, Silence(who, keeper->peer.pid)});
}

// The keeper may be another user's, so it gets to say no more than how the order went.
void Dispatcher::relay(Client& keeper, const Answer& result) {
  const auto asker = std::find_if(clients_.begin(), clients_.end(), [&](const auto& entry) {
    const std::optional<Errand>& errand = entry.second->errand;
    return errand && errand->ticket == result.ticket && errand->keeper == keeper.number;
  });
  if (asker == clients_.end()) return;
  const std::shared_ptr<Client> client = asker->second;
  Answer told{result.outcome == Outcome::kNoSuchSession ? Outcome::kFailed : result.outcome,
              result.error.substr(0, kMaxErrorBytes)};
  for (const std::string& note : result.notes) add_note(told, note);
  told.keeper = keeper.peer.pid;
  const Verb verb = client->errand->verb;
  end_errand(*client, told);
  // Its name is free from this moment, and its error has been told.
  if (verb != Verb::kRemove && (verb != Verb::kReplace || told.outcome != Outcome::kDone)) return;
  keeper.failure.clear();
  drop(keeper);
}

void Dispatcher::end_errand(Client& client, const Answer& result) {
  client.errand.reset();
  answer(client, result);
}

void Dispatcher::watch_errand(Client& client) {
  Errand& errand = *client.errand;
  const Client& keeper = *clients_.at(errand.keeper);
  // A keeper that is busy waits for the service itself, which has its own limits.
  if (keeper.progressed || (keeper.busy && !is_stopped(keeper.peer.pid))) {
    errand.silence.reset();
    return answer(client, Progress{});
  }
  if (!errand.silence.outlasts(kSweepPeriod, kErrandLimits)) return;
  const bool stands = errand.verb != Verb::kSnapshot;
  end_errand(client, {Outcome::kFailed, errand.silence.complaint() +
                                            (stands ? ". If it goes on, it carries out this order" : "")});
}

Task<> Dispatcher::await_readers() {
  last_reads_for_ = 0ns;
  const auto is_behind = [](const auto& entry) {
    return entry.second->session && entry.second->session->state().backlog > 0;
  };
  for (const auto& entry : clients_) {
    Client& client = *entry.second;
    if (!is_behind(entry)) continue;
    client.last_read.emplace(
        LastRead{client.session->unread_bytes(), Silence(keeper_of(client.begun.name), client.peer.pid)});
  }
  co_await loop_.until([&] { return std::none_of(clients_.begin(), clients_.end(), is_behind); });
}

// What is in the socket stays there for the reader, whenever that goes on.
void Dispatcher::watch_last_read(Client& client) {
  if (client.session->state().backlog == 0) return client.last_read.reset();
  LastRead& read = *client.last_read;
  const size_t unread = client.session->unread_bytes();
  const bool moved = std::exchange(read.unread, unread) != unread;
  if (moved) read.silence.reset();
  if (!moved && read.silence.outlasts(kSweepPeriod, kLastReadLimits)) {
    warn("a trace will lack its end: " + read.silence.complaint());
  } else if (*last_reads_for_ >= kLongestLastReads) {
    warn("a trace will lack its end: process " + std::to_string(raw(client.peer.pid)) +
         " is too slow in reading it; stop its session before the service");
  } else {
    return;
  }
  drop(client);
}

}  // namespace hvtrace::service
