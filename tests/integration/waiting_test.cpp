// The service goes on serving while something that it waits for hangs.
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <csignal>

#include "base/unix_socket.hpp"
#include "integration/service_fixture.hpp"

namespace hvtrace::test {
namespace {

TEST_F(ServiceTest, ASessionStartsAndEndsWhileAnotherWaitsForItsGuest) {
  const SimulatedGuests slow({{"slow", Conduct::kNeverStarts}});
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
  const SimulatedGuests slow({{"slow", Conduct::kNeverStarts}});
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

TEST_F(ServiceTest, APassedDescriptorWhoseCloseBlocksHoldsNobodyUp) {
  serve();
  // The last close of a lingering socket waits until its peer has read what was sent.
  const Fd listener{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  ASSERT_EQ(::bind(listener.get(), generic, size) | ::listen(listener.get(), 1) |
                ::getsockname(listener.get(), generic, &size),
            0);
  Fd lingering{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  ASSERT_EQ(::connect(lingering.get(), generic, size), 0);
  const std::string bytes(65536, 'x');
  while (::send(lingering.get(), bytes.data(), bytes.size(), MSG_DONTWAIT) > 0) {
  }
  const linger for_ten_minutes{1, 600};
  ASSERT_EQ(::setsockopt(lingering.get(), SOL_SOCKET, SO_LINGER, &for_ten_minutes, sizeof for_ten_minutes),
            0);

  // The service is stopped meanwhile, so that its copy is the last.
  const Fd control = connect_unix(path("run/control"), SOCK_SEQPACKET);
  const Child& server = service->program().process();
  server.signal(SIGSTOP);
  ASSERT_TRUE(eventually([&] {
    return read_file("/proc/" + std::to_string(raw(server.pid())) + "/stat").value_or("").find(") T") !=
           std::string::npos;
  }));
  EXPECT_TRUE(send_packet(control, "no message", lingering.get()));
  lingering.reset();
  server.signal(SIGCONT);

  succeed(Words{"record", "--no-kernel", "--"} + app("steady", 100));
  EXPECT_EQ(open("trace.hvt").find("app:tick").size(), 100U);
}

}  // namespace
}  // namespace hvtrace::test
