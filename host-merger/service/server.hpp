// The service's control socket: who asks for what, and which keeper an order is for.
#pragma once

#include "recorder/hub.hpp"
#include "service/access.hpp"

namespace hvtrace::service {

class Server {
 public:
  // Throws Error, also if another service listens in `folder`.
  Server(EventLoop& loop, const std::string& folder, std::string group, HubOptions options);

  // Until `interrupted` holds. Then it ends every session in good order.
  void run(const std::function<bool()>& interrupted);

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
    EventLoop::Handle readable{};
    Nanos heard{};
    bool queued = false;   // A client has one request at a time.
    uint64_t awaited = 0;  // The keeper that has its order,
    bool removes = false;  // and whether that order ends the session.
    std::unique_ptr<StreamWriter> listing{};
    // For one that is a session.
    std::shared_ptr<Outlet> outlet{};
    Begin begun{};
    std::string last_note{};
  };
  // They run the loop, so its callbacks only queue them.
  using Jobs = std::deque<std::function<void()>>;
  using Clients = std::map<uint64_t, std::shared_ptr<Client>>;

  void accept();
  void receive(const std::shared_ptr<Client>& client);
  void drop(Client& client);
  void drop_the_stuck();
  void answer(Client& client, const Message& message, int passed = -1);
  void queue(const std::shared_ptr<Client>& client, std::function<Fd(Answer&)> job);

  Fd begin(Client& client, const Begin& request, Answer& answer);
  void check_room_for(const Client& client, const std::string& name) const;
  Fd list(Client& client, const AskList& request, Answer& answer);
  void relay(Client& client, Order order, const Fd& passed);
  void relay(Client& keeper, const Answer& result);
  Client* find_keeper(const Peer& asker, const std::string& name) const;
  Status status_for(const Peer& asker);

  EventLoop& loop_;
  std::string group_;
  Nanos started_;
  Listener listener_;
  Hub hub_;
  Clients clients_;
  uint64_t accepted_ = 0;
  Jobs jobs_;  // Of root and the group, which go first.
  Jobs jobs_of_others_;
  std::function<bool()> interrupted_;
  EventLoop::Handle accepting_;
  EventLoop::Handle sweeping_;
};

}  // namespace hvtrace::service
