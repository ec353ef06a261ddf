#include "service/passing.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <string>

#include "base/error.hpp"

namespace hvtrace::test {
namespace {

void must(bool succeeded) {
  if (!succeeded) throw_errno("cannot set up the test's sockets");
}

Fd small_tcp_socket() {
  Fd socket{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  const int bytes = 1;
  for (const int buffer : {SO_SNDBUF, SO_RCVBUF})
    must(::setsockopt(socket.get(), SOL_SOCKET, buffer, &bytes, sizeof bytes) == 0);
  return socket;
}

}  // namespace

Lingering::Lingering() : listener_(small_tcp_socket()) {
  const sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  must(::bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
       ::listen(listener_.get(), SOMAXCONN) == 0);
}

std::vector<Fd> Lingering::sockets(size_t count) const {
  sockaddr_in address{};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  must(::getsockname(listener_.get(), generic, &size) == 0);
  const std::string bytes(65536, 'x');
  const linger for_ten_minutes{1, 600};
  std::vector<Fd> all(count);
  for (Fd& socket : all) {
    socket = small_tcp_socket();
    must(::connect(socket.get(), generic, size) == 0);
    while (::send(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT) > 0) {
    }
    must(::setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &for_ten_minutes, sizeof for_ten_minutes) == 0);
  }
  return all;
}

void pass(const Fd& socket, std::string_view bytes, std::vector<Fd> descriptors, int flags) {
  iovec body{const_cast<char*>(bytes.data()), bytes.size()};
  std::vector<char> control(CMSG_SPACE(descriptors.size() * sizeof(int)));
  msghdr header{};
  header.msg_iov = &body;
  header.msg_iovlen = 1;
  header.msg_control = control.data();
  header.msg_controllen = control.size();
  const cmsghdr rights{CMSG_LEN(descriptors.size() * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(control.data(), &rights, sizeof rights);
  for (size_t i = 0; i < descriptors.size(); ++i) {
    const int number = descriptors[i].get();
    std::memcpy(&control[CMSG_LEN(i * sizeof number)], &number, sizeof number);
  }
  must(::sendmsg(socket.get(), &header, flags | MSG_NOSIGNAL) >= 0);
  descriptors.clear();
}

std::pair<Fd, Fd> socket_pair(int type) {
  std::array<int, 2> ends{};
  must(::socketpair(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) == 0);
  return {Fd{ends[0]}, Fd{ends[1]}};
}

}  // namespace hvtrace::test
