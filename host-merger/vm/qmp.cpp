#include "vm/qmp.hpp"

#include <array>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/unix_socket.hpp"
#include "vm/transports.hpp"

namespace hvtrace {
namespace {

constexpr Nanos kPatience = 5s;
constexpr size_t kMaxLineBytes = size_t{4} << 20;

}  // namespace

QmpMonitor::QmpMonitor(EventLoop& loop, const std::string& path,
                       std::function<void(Lifecycle, Nanos)> on_event)
    : loop_(loop),
      path_(path),
      on_event_(std::move(on_event)),
      socket_(dial_unix(path)),
      process_{peer_of(socket_).pid},
      readable_(loop.on_readable(socket_.get(), [this] { receive(); })) {
  write_all(socket_.get(), R"({"execute":"qmp_capabilities"}{"execute":"query-cpus-fast","id":"cpus"})"
                           R"({"execute":"query-status","id":"status"})");
}

Task<> QmpMonitor::await_state() {
  co_await loop_.until([this] { return answered_ || !readable_; }, kPatience);
  if (!answered_) {
    throw Error("no QMP monitor answered on '" + path_ +
                "'; give QEMU one of its own, with -qmp unix:PATH,server,nowait");
  }
}

void QmpMonitor::receive() {
  std::array<char, 4096> buffer;
  const ssize_t got = ::read(socket_.get(), buffer.data(), buffer.size());
  if (got < 0 && errno == EAGAIN) return;
  if (got <= 0 || unread_.size() > kMaxLineBytes) {
    readable_.reset();
    return on_event_(Lifecycle::kEnded, continuous_now());
  }
  unread_.append(buffer.data(), static_cast<size_t>(got));
  for (size_t end = 0; (end = unread_.find('\n')) != std::string::npos; unread_.erase(0, end + 1)) {
    try {
      handle(std::string_view(unread_).substr(0, end));
    } catch (const nlohmann::json::exception&) {
      // Not QMP, or not of a form that concerns us.
    }
  }
}

void QmpMonitor::handle(std::string_view line) {
  static const std::map<std::string, Lifecycle> kEvents{{"STOP", Lifecycle::kPaused},
                                                        {"SUSPEND", Lifecycle::kPaused},
                                                        {"RESUME", Lifecycle::kResumed},
                                                        {"WAKEUP", Lifecycle::kResumed},
                                                        {"RESET", Lifecycle::kReset}};
  const auto message = nlohmann::json::parse(line);
  if (const auto event = kEvents.find(message.value("event", "")); event != kEvents.end()) {
    const auto& stamp = message.at("timestamp");
    const Nanos wall = std::chrono::seconds{stamp.at("seconds").get<uint32_t>()} +
                       std::chrono::microseconds{stamp.at("microseconds").get<int32_t>()};
    if (event->second != Lifecycle::kReset) paused_ = event->second == Lifecycle::kPaused;
    on_event_(event->second, continuous_now() - std::clamp<Nanos>(read_clock(CLOCK_REALTIME) - wall, 0s, 1s));
  } else if (message.value("id", "") == "cpus") {
    for (const auto& cpu : message.at("return")) vcpus_.push_back(Tid{cpu.at("thread-id").get<int32_t>()});
  } else if (message.value("id", "") == "status") {
    answered_ = true;
    paused_ = !message.at("return").at("running").get<bool>();
  }
}

}  // namespace hvtrace
