// The service's control socket: who asks for what, and which keeper an order is for.
#pragma once

#include "base/command_line.hpp"
#include "base/worker.hpp"
#include "recorder/recorder.hpp"
#include "service/access.hpp"
#include "service/stream.hpp"

namespace hvtrace::service {

class Server {
 public:
  // Throws Error, also if another service listens in `folder`.
  Server(EventLoop& loop, const std::string& folder, std::string group, bool precise_sync);

  // Throws UsageError or Error.
  Task<> add_own_vms(const VmConfig& vms, bool install_agent) {
    return recorder_.add_own_vms(vms, install_agent);
  }
  // Serves clients until `interrupted` holds. Then it ends every session in good order.
  Task<> run(std::function<bool()> interrupted);

 private:
  // Removes its socket when it goes.
  struct Listener {
    explicit Listener(const std::string& folder);
    ~Listener();

    std::string path;
    Fd socket;
  };

  struct Client {
    uint64_t number;
    Fd connection;
    Peer peer;
    EventLoop::Handle readable{};  // Null until its rank is known.
    Nanos heard{};
    bool busy = false;     // A client has one request at a time.
    uint64_t awaited = 0;  // The number of the keeper that has its order.
    bool removes = false;  // Whether that order ends the session.
    std::unique_ptr<StreamWriter> listing{};

    // For one that is a session.
    std::shared_ptr<Session> session{};
    std::string starting_name{};  // Reserves the name while the session starts.
    bool starting = false;
    Begin begun{};
    std::optional<StreamRing> offered_ring{};  // Until its stream is made.
    bool has_ring = false;
    std::string last_note{};
  };
  using Clients = std::map<uint64_t, std::shared_ptr<Client>>;

  // What a request's job leaves for its client.
  struct Reply {
    Answer answer;
    Fd passed{};
  };
  using Job = std::function<Task<>(Client&, Reply&)>;
  class NoteTaker;

  void accept();
  Task<> admit(std::shared_ptr<Client> client);
  void receive(const std::shared_ptr<Client>& client);
  void drop(Client& client);
  void drop_the_stuck();
  void close_later(Fd fd);
  void answer(Client& client, const Message& message, int passed = -1);
  void start_job(const std::shared_ptr<Client>& client, Job job);
  Task<> run_job(std::shared_ptr<Client> client, Job job);
  void consider_ring(Client& client, const Fd& memory);
  Task<> begin(Client& client, Begin request, Reply& reply);
  void check_room_for(const Client& client, const std::string& name) const;
  Task<> list(Client& client, AskList request, Reply& reply);
  void relay(Client& client, Order order, const Fd& passed);
  void relay(Client& keeper, const Answer& result);
  Client* find_keeper(const Peer& asker, const std::string& name) const;
  Status status_for(const Peer& asker);

  EventLoop& loop_;
  std::string group_;
  Nanos started_;
  Listener listener_;
  Worker group_lookups_{loop_};
  Worker closer_{loop_};
  Recorder recorder_;
  Clients clients_;
  uint64_t accepted_ = 0;
  bool ending_ = false;
  // While privileged sessions start, what the service has to say goes into their answers.
  std::vector<Answer*> note_takers_;
  std::optional<MessageTap> tap_;
  std::list<Task<>> jobs_;
  EventLoop::Handle accepting_;
  EventLoop::Handle sweeping_;
};

}  // namespace hvtrace::service
