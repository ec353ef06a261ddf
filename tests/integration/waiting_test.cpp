// The service goes on serving while something that it waits for hangs.
#include <poll.h>
#include <sys/socket.h>

#include <csignal>

#include "base/unix_socket.hpp"
#include "integration/service_fixture.hpp"
#include "service/passing.hpp"
#include "service/silence.hpp"

namespace hvtrace::test {
namespace {

TEST_F(ServiceTest, ASessionStartsAndEndsWhileAnotherWaitsForItsGuest) {
  const SimulatedGuests slow({{.name = "slow", .conduct = Conduct::kStartsSlowly, .delay = 1h}});
  serve();
  Background waiting(Words{built("bin/hvtrace"), "start", "first", "--no-kernel"} + slow.options(),
                     service->environment());
  ASSERT_TRUE(status_shows("slow +starting"));

  succeed(Words{"record", "--no-kernel", "--max-delay", "300ms", "--"} + app("steady", 100));
  EXPECT_EQ(open("trace.hvt").find("app:tick").size(), 100U);
  EXPECT_THAT(fail({"start", "first", "--no-kernel"}), HasSubstr("there is a session 'first' already"));
  EXPECT_EQ(waiting.process().wait(0ns), std::nullopt) << waiting.output();
}

TEST_F(ServiceTest, AStartWhoseClientIsInterruptedIsUndone) {
  const SimulatedGuests slow({{.name = "slow", .conduct = Conduct::kStartsSlowly, .delay = 1h}});
  serve();
  Background waiting(Words{built("bin/hvtrace"), "record", "-o", path("never.hvt")} + slow.options(),
                     service->environment());
  ASSERT_TRUE(status_shows("slow +starting"));

  EXPECT_EQ(waiting.interrupt(), 1);
  EXPECT_THAT(waiting.output(), HasSubstr("interrupted before the recording began"));
  EXPECT_TRUE(eventually([&] { return succeed({"status"}).find("slow") == std::string::npos; }));
  EXPECT_TRUE(status_shows("host +idle"));
  EXPECT_EQ(read_file(path("never.hvt")), std::nullopt);
}

TEST_F(ServiceTest, ALibvirtThatHangsDelaysOnlyTheSessionThatNeedsIt) {
  serve();
  Fd libvirt = listen_unix_anew(path("libvirt.sock"), SOCK_STREAM);
  Background waiting({built("bin/hvtrace"), "record", "--no-kernel", "-o", path("never.hvt"), "--vm", "web1",
                      "--connect", "qemu+unix:///system?socket=" + path("libvirt.sock")},
                     service->environment());
  pollfd called{libvirt.get(), POLLIN, 0};
  ASSERT_EQ(::poll(&called, 1, 60'000), 1) << waiting.output();

  succeed(Words{"record", "--no-kernel", "--"} + app("steady", 100));
  EXPECT_EQ(open("trace.hvt").find("app:tick").size(), 100U);
  EXPECT_EQ(waiting.process().wait(0ns), std::nullopt) << waiting.output();
  libvirt.reset();
  EXPECT_EQ(waiting.process().wait(60s), 1);
  EXPECT_THAT(waiting.output(), HasSubstr("cannot connect to libvirt"));
}

class PassedDescriptors : public ServiceTest {
 protected:
  void hold_nobody_up(const std::string& socket);
};

void PassedDescriptors::hold_nobody_up(const std::string& socket) {
  const Lingering lingering;
  serve();
  const Child& server = service->program().process();
  // The service is stopped meanwhile, so that its copies are the last.
  server.signal(SIGSTOP);
  ASSERT_TRUE(eventually([&] { return hvtrace::service::is_stopped(server.pid()); }));
  const auto connect = [&] { return connect_unix(path(socket), SOCK_SEQPACKET); };
  pass(connect(), "one", lingering.sockets());
  pass(connect(), "surplus", lingering.sockets(3));
  pass(connect(), "", lingering.sockets());
  const Fd queued = connect();
  EXPECT_TRUE(send_packet(queued, "\xff\xff\xff"));
  pass(queued, "never read", lingering.sockets());
  server.signal(SIGCONT);

  ASSERT_TRUE(status_shows("no sessions"));
  succeed(Words{"record", "--no-kernel", "--"} + app("steady", 100));
  EXPECT_EQ(open("trace.hvt").find("app:tick").size(), 100U);
  EXPECT_EQ(service->end(), 0);
}

TEST_F(PassedDescriptors, ThatLingerOnTheControlSocketHoldNobodyUp) { hold_nobody_up("run/control"); }

TEST_F(PassedDescriptors, ThatLingerOnTheSocketForProgramsHoldNobodyUp) {
  hold_nobody_up("run/service.sock");
}

}  // namespace
}  // namespace hvtrace::test
