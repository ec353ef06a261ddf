#include "vm/qmp.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "vm/hypervisor_disks.hpp"
#include "vm/socket_owner.hpp"
#include "vm/transports.hpp"

namespace hvtrace {
namespace {

constexpr Nanos kPatience = 5s;
constexpr size_t kMaxLineBytes = size_t{4} << 20;
constexpr Nanos kDisksPatience = 1s;
// Events have the wall clock's time, and that clock may have been set since.
constexpr Nanos kOldestEvent = 10s;

// A drive has a name of its own only if -drive made it. Otherwise it goes by its device's.
std::string name_of_drive(const nlohmann::json& drive) {
  std::string name = drive.value("device", "");
  if (name.empty()) name = drive.value("qdev", "");
  constexpr std::string_view kNamedDevices = "/machine/peripheral/";
  if (!name.starts_with(kNamedDevices)) return name;
  name.erase(0, kNamedDevices.size());
  return name.substr(0, name.find('/'));
}

std::vector<VmDisk> disks_in_answer(const nlohmann::json& drives) {
  std::vector<VmDisk> disks;
  for (const nlohmann::json& drive : drives) {
    const std::string name = name_of_drive(drive);
    if (!drive.contains("inserted") || name.starts_with("pflash") || disks.size() == kMaxVmDisks) continue;
    const nlohmann::json& medium = drive.at("inserted");
    const auto limit = [&](const std::string& key) {
      const uint64_t none = 0;
      return DiskLimit{medium.value(key, none), medium.value(key + "_rd", none),
                       medium.value(key + "_wr", none)};
    };
    disks.push_back({name, medium.value("file", ""), {}, limit("iops"), limit("bps")});
  }
  return disks;
}

// QEMU lists them in the order in which they were plugged in.
std::vector<Tid> vcpus_in_answer(const nlohmann::json& cpus) {
  std::map<int, Tid> by_index;
  for (const nlohmann::json& cpu : cpus)
    by_index[cpu.at("cpu-index").get<int>()] = Tid{cpu.at("thread-id").get<int32_t>()};
  std::vector<Tid> threads;
  threads.reserve(by_index.size());
  for (const auto& [index, thread] : by_index) threads.push_back(thread);
  return threads;
}

}  // namespace

QmpMonitor::QmpMonitor(EventLoop& loop, const std::string& path,
                       std::function<void(Lifecycle, Nanos)> on_event)
    : loop_(loop),
      path_(path),
      on_event_(std::move(on_event)),
      socket_(dial_unix(path)),
      readable_(loop.on_readable(socket_.get(), [this] { receive(); })) {}

// Nothing is sent before QEMU's greeting, because a mistaken path may lead to a guest's console.
Task<> QmpMonitor::await_state(Worker& worker) {
  co_await loop_.until([this] { return greeted_ || !readable_; }, kPatience);
  if (greeted_ && ask(R"({"execute":"qmp_capabilities"}{"execute":"query-cpus-fast","id":"cpus"})"
                      R"({"execute":"query-status","id":"status"})")) {
    co_await loop_.until([this] { return answered_ || !readable_; }, kPatience);
  }
  auto search = [peer = SocketPeer::of(socket_.fd())] { return find_socket_owner(peer); };
  process_ = co_await worker.run(std::move(search));
  if (answered_) co_return;
  const bool may_be_taken = readable_ && !heard_;
  throw Error("no QMP monitor answered on '" + path_ + "'" +
              (may_be_taken ? ", which happens while another client holds it" : "") +
              "; give QEMU one of its own, with -qmp unix:PATH,server,nowait" +
              (process_ > Pid{0} ? ", or give --vm pid:" + std::to_string(raw(process_)) : ""));
}

bool QmpMonitor::ask(std::string_view questions) {
  return readable_ && ::send(socket_.get(), questions.data(), questions.size(), MSG_NOSIGNAL) > 0;
}

// One question is open at a time, so they do not pile up before a QEMU that is stuck.
Task<std::vector<VmDisk>> QmpMonitor::disks() {
  if (!asked_for_disks_)
    asked_for_disks_ =
        ask(R"({"execute":"query-cpus-fast","id":"cpus"}{"execute":"query-block","id":"disks"})");
  co_await loop_.until([this] { return !asked_for_disks_ || !readable_; }, kDisksPatience);
  co_return disks_;
}

void QmpMonitor::receive() {
  std::array<char, 4096> buffer;
  const ssize_t got = socket_.read(buffer);
  if (got < 0 && errno == EAGAIN) return;
  if (got <= 0 || unread_.size() > kMaxLineBytes) {
    readable_.reset();
    return on_event_(Lifecycle::kEnded, continuous_now());
  }
  heard_ = true;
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
  if (message.contains("QMP")) {
    greeted_ = true;
  } else if (const auto event = kEvents.find(message.value("event", "")); event != kEvents.end()) {
    const auto& stamp = message.at("timestamp");
    const Nanos wall = std::chrono::seconds{stamp.at("seconds").get<uint32_t>()} +
                       std::chrono::microseconds{stamp.at("microseconds").get<int32_t>()};
    if (event->second != Lifecycle::kReset) paused_ = event->second == Lifecycle::kPaused;
    const Nanos age = std::clamp(read_clock(CLOCK_REALTIME) - wall, 0ns, kOldestEvent);
    on_event_(event->second, continuous_now() - age);
  } else if (message.value("id", "") == "cpus") {
    vcpus_ = vcpus_in_answer(message.at("return"));
  } else if (message.value("id", "") == "disks") {
    asked_for_disks_ = false;
    disks_ = disks_in_answer(message.at("return"));
  } else if (message.value("id", "") == "status") {
    answered_ = true;
    paused_ = !message.at("return").at("running").get<bool>();
  }
}

Task<std::vector<VmDisk>> disks_of_qemu(QmpMonitor* monitor, Pid process, Worker& worker) {
  std::optional<std::vector<VmDisk>> answer;
  if (monitor != nullptr) answer = co_await monitor->disks();
  auto locate = [answer = std::move(answer), process] {
    return with_host_disks(answer ? *answer : disks_in_command_line(process), process);
  };
  std::vector<VmDisk> disks = co_await worker.run(std::move(locate));
  co_return disks;
}

}  // namespace hvtrace
