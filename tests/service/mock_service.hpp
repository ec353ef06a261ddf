// The service's real dispatcher, with peers of any rank, over a backend that records and opens nothing.
#pragma once

#include "service/dispatcher.hpp"

namespace hvtrace::test {

class MockBackend;

class MockSession final : public service::BackendSession {
 public:
  MockSession(MockBackend& backend, Fd writer, bool with_ring, Pid client)
      : stream(std::move(writer)), has_ring(with_ring), reader(client), backend_(backend) {}

  Task<> begin(SessionConfig config) override;
  void end() override { now.running = false; }
  void abandon() override { now.running = false; }
  State state() const override { return now; }
  const SessionConfig& config() const override { return config_; }
  size_t unread_bytes() const override { return now.backlog; }

  State now;
  Fd stream;
  bool has_ring;
  Pid reader;

 private:
  MockBackend& backend_;
  SessionConfig config_;
};

class MockBackend final : public service::Backend {
 public:
  explicit MockBackend(EventLoop& event_loop) : loop(event_loop) {}

  std::shared_ptr<service::BackendSession> open(Fd stream, std::optional<service::StreamRing> ring,
                                                bool absolute_clock, Pid reader) override;
  Task<Listings> list(std::vector<std::string> vms, Uid user, std::string file) override;
  bool has_vm(const std::string& vm) const override { return vm == "web"; }
  std::vector<MachineStatus> machines() override { return machine_states; }
  size_t held_bytes() const override { return 1; }
  const std::string& socket_path() const override { return socket_path_; }

  // Those that the dispatcher still has, oldest first.
  std::vector<std::shared_ptr<MockSession>> sessions() const;

  EventLoop& loop;
  bool held = false;  // Starts and lists wait meanwhile.
  // These two may throw.
  std::function<void(const MockSession&, const SessionConfig&)> on_begin = [](auto&, auto&) {};
  std::function<Listings(Uid user, const std::string& file)> on_list = [](Uid, auto&) { return Listings{}; };
  std::vector<MachineStatus> machine_states{{"host", "idle"}, {"web", "idle"}};

 private:
  std::string socket_path_ = "service.sock";
  std::vector<std::weak_ptr<MockSession>> sessions_;
};

// Nothing happens in it but during these calls.
class MockService {
 public:
  struct Heard {
    service::Message message;
    Fd passed;
  };

  // Gives the client's end.
  Fd connect(const service::Peer& peer);
  // Runs the loop until the service has read it and done all that it can.
  void tell(const Fd& client, std::string_view packet, int passed = -1);
  void tell(const Fd& client, const service::Message& message, int passed = -1);
  void settle();
  void sweep(Nanos time);

  static std::optional<Heard> hear(const Fd& client);
  static bool is_dropped(const Fd& client);

  EventLoop loop;
  MockBackend backend{loop};
  service::Dispatcher dispatcher{loop, backend, "tracers"};
};

}  // namespace hvtrace::test
