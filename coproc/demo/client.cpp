// The demo's guest program: it sends requests to the host, one after another.
#include <hvtrace/trace.hpp>
#include <thread>

#include "incident.hpp"
#include "protocol.hpp"

namespace {

using demo::Message;
using namespace std::chrono_literals;

bool request(int port, uint32_t id, const demo::Incident& incident) {
  HVT_SCOPE("demo", "request", "id", id, "flow", hvtrace::Flow{id});
  incident.in_every_request();
  if (demo::is_unlucky(id)) incident.during();
  Message reply;
  if (!demo::send(port, {Message::kRequest, id}) || !receive(port, reply) || reply.kind != Message::kReply)
    return false;
  HVT_INSTANT("demo", "reply", "id", id, "flow", hvtrace::Flow{id});
  return true;
}

}  // namespace

int main() {
  const demo::Incident incident = demo::prepare_incident(demo::incident_name());
  int port = -1;
  for (Message go;;) {
    errno = 0;
    // With no program at the host's end, a read returns at once.
    if (!receive(port, go)) {
      // There is no port yet, or a suspend has replaced it.
      if (errno != 0) {
        ::close(port);
        port = demo::open_port(demo::kPortName);
      }
      std::this_thread::sleep_for(50ms);
    } else if (go.kind == Message::kGo) {
      HVT_COUNTER("demo", "requests left", go.last - go.id + 1);
      for (uint32_t id = go.id; id <= go.last; ++id) {
        if (demo::is_unlucky(id)) incident.before();
        if (!request(port, id, incident)) break;
        if (demo::is_unlucky(id)) incident.after();
        HVT_COUNTER("demo", "requests left", go.last - id);
        std::this_thread::sleep_for(std::chrono::microseconds{go.pause_us});
      }
      demo::send(port, {Message::kDone});
    }
  }
}
