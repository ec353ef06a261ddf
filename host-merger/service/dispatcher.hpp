// The service's clients: who may ask for what, and which keeper an order is for. dispatcher.cpp has their
// requests, and dispatcher_keepers.cpp all that waits for a keeper.
#pragma once

#include <list>
#include <map>

#include "base/command_line.hpp"
#include "base/peer_socket.hpp"
#include "service/access.hpp"
#include "service/backend.hpp"
#include "service/silence.hpp"
#include "service/stream.hpp"

namespace hvtrace::service {

// Tells a peer that there are too many connections.
void refuse_as_too_many(const PeerSocket& connection);

class Dispatcher {
 public:
  static constexpr Nanos kSweepPeriod = 1s;

  // `group` is for messages. The backend outlives it.
  Dispatcher(EventLoop& loop, Backend& backend, std::string group);

  // Serves the connection from now on, unless there are too many.
  void add(PeerSocket connection, const Peer& peer);
  // To be called once in each period. Every time limit counts these calls.
  void sweep();

  // As the owner of the service sees it.
  Status whole_status();

  // Cancels the starts and lists that are under way, and refuses further ones.
  Task<> stop_working();
  // Once all sessions have ended: waits for their readers, for as long as those make progress.
  Task<> await_readers();

 private:
  // An order that is with a keeper.
  struct Errand {
    uint64_t ticket;
    uint64_t keeper;
    Verb verb;
    Silence silence;
  };

  // While a client's session ends with the service.
  struct LastRead {
    size_t unread;
    Silence silence;
  };

  struct Client {
    uint64_t number;
    PeerSocket connection;
    Peer peer;
    EventLoop::Handle readable{};
    Nanos idle_for{};
    // A client has one request at a time: a job, or an errand.
    bool busy = false;
    std::optional<Errand> errand{};
    std::unique_ptr<StreamWriter> listing{};

    // For one that is a session.
    std::shared_ptr<BackendSession> session{};
    std::optional<std::string> starting_as{};  // Reserves a place, and the name, while the session starts.
    Begin begun{};
    bool has_ring = false;
    bool progressed = false;  // Since the last sweep, by its own word.
    std::string last_note{};
    std::string failure{};
    std::optional<LastRead> last_read{};
  };
  using Clients = std::map<uint64_t, std::shared_ptr<Client>>;

  // A request that takes time, and what it leaves for its client.
  struct Job {
    std::variant<Begin, AskList> request;
    std::optional<StreamRing> ring{};
    Answer answer{};
    Fd stream{};
  };
  class NoteTaker;

  void receive(const std::shared_ptr<Client>& client);
  void handle(const std::shared_ptr<Client>& client, Message message, PassedFd& passed);
  void drop(Client& client);
  void answer(Client& client, const Message& message, int passed = -1);
  void start_job(const std::shared_ptr<Client>& client, Job job);
  Task<> run_job(std::shared_ptr<Client> client, Job job);
  Task<> reap_jobs();
  std::optional<StreamRing> take_ring(const Client& client, PassedFd& passed) const;
  void check_room_for(const Client& client, const std::string& name) const;
  Task<> begin(Client& client, Job& job);
  Task<> list(Client& client, Job& job);
  Status status_for(const Peer& asker);

  Client* find_keeper(const Peer& asker, const std::string& name) const;
  void relay(Client& client, Order order, const PassedFd& passed);
  void relay(Client& keeper, const Answer& result);
  void end_errand(Client& client, const Answer& result);
  void watch_errand(Client& client);
  void watch_last_read(Client& client);

  EventLoop& loop_;
  Backend& backend_;
  std::string group_;
  Nanos started_;
  Clients clients_;
  uint64_t accepted_ = 0;
  uint64_t tickets_ = 0;
  bool ending_ = false;
  std::optional<Nanos> last_reads_for_;  // Set by await_readers().
  // While privileged sessions start, what the service has to say goes into their answers.
  std::vector<Answer*> note_takers_;
  std::optional<MessageTap> tap_;
  std::list<Task<>> jobs_;
  Task<> reaping_;
};

}  // namespace hvtrace::service
