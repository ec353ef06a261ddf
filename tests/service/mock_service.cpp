#include "service/mock_service.hpp"

#include <poll.h>

#include "service/passing.hpp"

namespace hvtrace::test {

Task<> MockSession::begin(SessionConfig config) {
  backend_.on_begin(*this, config);
  co_await backend_.loop.until([this] { return !backend_.held; });
  config_ = std::move(config);
  now.running = true;
}

std::shared_ptr<service::BackendSession> MockBackend::open(Fd stream, std::optional<service::StreamRing> ring,
                                                           bool /*absolute_clock*/, Pid reader) {
  auto session = std::make_shared<MockSession>(*this, std::move(stream), ring.has_value(), reader);
  std::erase_if(sessions_, [](const auto& old) { return old.expired(); });
  sessions_.push_back(session);
  return session;
}

Task<MockBackend::Listings> MockBackend::list(std::vector<std::string> /*vms*/, Uid user, std::string file) {
  Listings listings = on_list(user, file);
  co_await loop.until([this] { return !held; });
  co_return listings;
}

std::vector<std::shared_ptr<MockSession>> MockBackend::sessions() const {
  std::vector<std::shared_ptr<MockSession>> alive;
  for (const auto& session : sessions_) {
    if (!session.expired()) alive.push_back(session.lock());
  }
  return alive;
}

Fd MockService::connect(const service::Peer& peer) {
  auto [near, far] = socket_pair(SOCK_SEQPACKET);
  dispatcher.add(PeerSocket(std::move(near), peer.user), peer);
  return std::move(far);
}

void MockService::tell(const Fd& client, std::string_view packet, int passed) {
  send_packet(client, packet, passed);
  settle();
}

void MockService::tell(const Fd& client, const service::Message& message, int passed) {
  service::send(client, message, passed);
  settle();
}

// The loop takes turns: it asks the kernel, calls the callbacks, and lets tasks go on.
void MockService::settle() {
  for (int turn = 0; turn < 6; ++turn) {
    bool done = false;
    loop.post([&] { done = true; });
    loop.run_until([&] { return done; });
  }
}

void MockService::sweep(Nanos time) {
  for (; time > 0ns; time -= service::Dispatcher::kSweepPeriod) dispatcher.sweep();
  settle();
}

std::optional<MockService::Heard> MockService::hear(const Fd& client) {
  Packet packet = receive_packet(client);
  if (packet.status != Packet::Status::kReceived) return std::nullopt;
  return Heard{service::decode(packet.bytes).value(), std::move(packet.passed)};
}

bool MockService::is_dropped(const Fd& client) {
  pollfd state{client.get(), POLLRDHUP, 0};
  return ::poll(&state, 1, 0) > 0;
}

}  // namespace hvtrace::test
