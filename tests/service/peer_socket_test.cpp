// No descriptor that a peer passes can hold up the thread that reads or closes its socket.
#include "base/peer_socket.hpp"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <future>

#include "base/closer.hpp"
#include "base/event_loop.hpp"
#include "service/passing.hpp"
#include "support/programs.hpp"
#include "wire/frame_channel.hpp"

namespace hvtrace::test {
namespace {

constexpr Uid kNuisance{60'001};
constexpr Uid kBystander{60'002};

size_t own_descriptors() { return list_folder("/proc/self/fd").size(); }
size_t own_threads() { return list_folder("/proc/self/task").size(); }

class LoweredLimit {
 public:
  LoweredLimit(int resource, rlim_t value) : resource_(resource) {
    ::getrlimit(resource, &before_);
    const rlimit lowered{value, before_.rlim_max};
    EXPECT_EQ(::setrlimit(resource, &lowered), 0);
  }
  ~LoweredLimit() { ::setrlimit(resource_, &before_); }

 private:
  int resource_;
  rlimit before_{};
};

class PeerSockets : public testing::Test {
 protected:
  // Gives the peer's end.
  Fd connect(int type = SOCK_SEQPACKET, Uid user = kNuisance) {
    auto [near, far] = socket_pair(type);
    ours = PeerSocket(std::move(near), user);
    return std::move(far);
  }
  bool returns(const std::function<void()>& action) {
    const std::future<void> done = std::async(std::launch::async, action);
    const bool returned = done.wait_for(30s) == std::future_status::ready;
    if (!returned) lingering.release();
    return returned;
  }
  bool refuses_and_closes() {
    return returns([this] {
      EXPECT_EQ(ours.receive().status, Packet::Status::kClosed);
      ours.reset();
    });
  }
  // The sockets still linger, so this also shows that their waits are broken off.
  void TearDown() override {
    ours.reset();
    EXPECT_TRUE(eventually([this] { return own_threads() <= threads && own_descriptors() <= descriptors; }));
  }

  Lingering lingering;
  PeerSocket ours;
  const size_t threads = own_threads();
  const size_t descriptors = own_descriptors();
};

TEST_F(PeerSockets, GiveOutOnlySharedMemory) {
  const Fd peer = connect();
  ASSERT_TRUE(send_packet(peer, "memory", Fd{::memfd_create("test", MFD_CLOEXEC)}.get()));
  pass(peer, "socket", lingering.sockets());
  EXPECT_TRUE(ours.receive().passed.take_memory());
  EXPECT_TRUE(returns([this] {
    PeerPacket packet = ours.receive();
    EXPECT_EQ(packet.bytes, "socket");
    EXPECT_TRUE(packet.passed);
    EXPECT_FALSE(packet.passed.take_memory());
  }));
  EXPECT_EQ(ours.receive().status, Packet::Status::kNone);
}

TEST_F(PeerSockets, RefuseSurplusDescriptors) {
  pass(connect(), "many", lingering.sockets(5));
  EXPECT_TRUE(refuses_and_closes());
}

TEST_F(PeerSockets, RefuseEmptyAndHugePackets) {
  for (const size_t bytes : {size_t{0}, kMaxPacketBytes + 1}) {
    pass(connect(), std::string(bytes, 'x'), lingering.sockets());
    EXPECT_TRUE(refuses_and_closes());
  }
}

TEST_F(PeerSockets, LeaveADescriptorForWhichThereIsNoRoom) {
  pass(connect(), "one", lingering.sockets());
  PeerPacket packet;
  EXPECT_TRUE(returns([&] {
    const LoweredLimit full(RLIMIT_NOFILE, 0);
    packet = ours.receive();
  }));
  EXPECT_TRUE(packet.no_room);
  EXPECT_EQ(packet.status, Packet::Status::kClosed);
  EXPECT_TRUE(returns([this] { ours.reset(); }));
}

TEST_F(PeerSockets, CloseWithDescriptorsBehindPlainAndEmptyPackets) {
  const Fd peer = connect();
  for (const char* bytes : {"plain", "", "plain"}) ASSERT_TRUE(send_packet(peer, bytes));
  pass(peer, "", lingering.sockets());
  EXPECT_TRUE(returns([this] { ours.reset(); }));
  EXPECT_EQ(receive_packet(peer).status, Packet::Status::kClosed);
}

TEST_F(PeerSockets, CloseFromTheirOwnWatch) {
  pass(connect(), "unread", lingering.sockets());
  EXPECT_TRUE(returns([this] {
    EventLoop loop;
    const size_t before = own_threads();
    EventLoop::Handle watch;
    watch = loop.on_readable(ours.get(), [&] {
      watch.reset();
      ours.reset();
      // If the loop still had its duplicate, that would now be the last.
      EXPECT_TRUE(eventually([&] { return own_threads() <= before; }));
    });
    loop.run_until([&] { return !watch; });
  }));
}

TEST_F(PeerSockets, EndAStreamOfFramesThatBringsDescriptors) {
  for (const int flags : {0, int{MSG_OOB}}) {
    auto [near, far] = socket_pair(SOCK_STREAM);
    // Not every kernel has urgent bytes on Unix sockets.
    if (flags != 0 && ::send(far.get(), "x", 1, flags) < 0) continue;
    for (int message = 0; message < 2; ++message) pass(far, "x", lingering.sockets(3), flags);
    EXPECT_TRUE(returns([&stream = near] {
      EventLoop loop;
      bool closed = false;
      const wire::FrameChannel channel(
          loop, std::move(stream), [](const wire::Frame&) {}, [&] { closed = true; });
      EXPECT_TRUE(loop.run_until([&] { return closed; }, 20s));
    }));
  }
}

TEST_F(PeerSockets, CloseAListenerWithConnectionsThatWereNeverAccepted) {
  const TempFolder folder;
  PeerListener listener;
  listener.reset(listen_unix(folder / "socket", SOCK_SEQPACKET));
  pass(connect_unix(folder / "socket", SOCK_SEQPACKET), "unread", lingering.sockets());
  EXPECT_TRUE(returns([&] { listener.reset(); }));
}

// With no timers to be had, a lingering socket hangs as a file on FUSE would.
TEST_F(PeerSockets, StayWithinBoundsBehindACloseThatHangsAndServeOtherUsers) {
  const LoweredLimit no_timers(RLIMIT_SIGPENDING, 0);
  EXPECT_TRUE(returns([this] {
    for (int turn = 0; turn < 200; ++turn) {
      const Fd peer = connect();
      for (int message = 0; message < 2; ++message) pass(peer, "again", lingering.sockets());
      ours.receive();
    }
  }));
  EXPECT_TRUE(closes_pile_up(kNuisance));
  EXPECT_TRUE(eventually([this] { return own_threads() <= threads + 1; }));
  EXPECT_LT(own_descriptors(), descriptors + 40);

  auto [passed, watched] = socket_pair(SOCK_SEQPACKET);
  const Fd peer = connect(SOCK_SEQPACKET, kBystander);
  ASSERT_TRUE(send_packet(peer, "mine", std::exchange(passed, {}).get()));
  EXPECT_TRUE(ours.receive().passed);
  EXPECT_TRUE(eventually([&end = watched] { return receive_packet(end).status == Packet::Status::kClosed; }));
  lingering.release();
}

TEST_F(PeerSockets, HaveFewThreadsForManyUsers) {
  const LoweredLimit no_timers(RLIMIT_SIGPENDING, 0);
  for (uint32_t user = 0; user < 100; ++user)
    close_passed_descriptor(std::move(lingering.sockets().front()), Uid{50'000 + user});
  EXPECT_LE(own_threads(), threads + 33);
  EXPECT_FALSE(closes_pile_up(Uid{::geteuid()}));
  lingering.release();
}

}  // namespace
}  // namespace hvtrace::test
