// The demo's guest program: it sends requests to the host, one after another.
#include <fcntl.h>

#include <filesystem>
#include <fstream>
#include <hvtrace/trace.hpp>
#include <thread>

#include "protocol.hpp"

namespace {

using demo::Message;
using namespace std::chrono_literals;

std::string find_port() {
  std::error_code none_yet;
  for (const auto& port : std::filesystem::directory_iterator("/sys/class/virtio-ports", none_yet)) {
    std::string name;
    std::ifstream(port.path() / "name") >> name;
    if (name == demo::kPortName) return "/dev" / port.path().filename();
  }
  return {};
}

bool request(int port, uint32_t id) {
  HVT_SCOPE("demo", "request", "id", id, "flow", hvtrace::Flow{id});
  Message reply;
  if (!demo::send(port, {Message::kRequest, id}) || !receive(port, reply) || reply.kind != Message::kReply)
    return false;
  HVT_INSTANT("demo", "reply", "id", id, "flow", hvtrace::Flow{id});
  return true;
}

}  // namespace

int main() {
  int port = -1;
  for (Message go;;) {
    errno = 0;
    // With no program at the host's end, a read returns at once.
    if (!receive(port, go)) {
      // There is no port yet, or a suspend has replaced it.
      if (errno != 0) {
        ::close(port);
        port = ::open(find_port().c_str(), O_RDWR | O_CLOEXEC);
      }
      std::this_thread::sleep_for(50ms);
    } else if (go.kind == Message::kGo) {
      HVT_COUNTER("demo", "requests left", go.last - go.id + 1);
      for (uint32_t id = go.id; id <= go.last && request(port, id); ++id) {
        HVT_COUNTER("demo", "requests left", go.last - id);
        std::this_thread::sleep_for(std::chrono::microseconds{go.pause_us});
      }
      demo::send(port, {Message::kDone});
    }
  }
}
