#include "demo/incident.hpp"

#include <poll.h>
#include <sched.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "base/error.hpp"
#include "base/unix_socket.hpp"
#include "demo/qemu_option.hpp"
#include "vm/transports.hpp"

namespace hvtrace {
namespace {

// These three are as in coproc/demo/protocol.hpp.
constexpr const char* kCuePort = "org.hvtrace.demo.1";
constexpr char kBeginCue = 'b';
constexpr int kHogs = 16;

constexpr int kDiskRequestsPerSecond = 10;
constexpr size_t kDiskBytes = 1 << 20;
constexpr Nanos kPauseLength = 300ms;
constexpr int kQmpPatienceMs = 30'000;

// Nothing at the stream's end, or after `patience_ms`, where -1 is no limit.
std::optional<char> next_byte(const Fd& stream, int patience_ms) {
  pollfd ready{stream.get(), POLLIN, 0};
  char byte = 0;
  if (TEMP_FAILURE_RETRY(::poll(&ready, 1, patience_ms)) <= 0 || ::read(stream.get(), &byte, 1) != 1)
    return {};
  return byte;
}

// Gives what the command returns. Throws Error.
nlohmann::json ask_qemu(const std::string& socket, const std::string& command,
                        const nlohmann::json& arguments = nlohmann::json::object()) {
  const Fd stream = dial_unix(socket);
  const std::string request =
      R"({"execute":"qmp_capabilities"})" +
      nlohmann::json{{"execute", command}, {"arguments", arguments}, {"id", 1}}.dump();
  ::send(stream.get(), request.data(), request.size(), MSG_NOSIGNAL);
  std::string line;
  while (const auto byte = next_byte(stream, kQmpPatienceMs)) {
    line += *byte;
    if (*byte != '\n') continue;
    const auto answer = nlohmann::json::parse(std::exchange(line, ""), nullptr, false);
    if (!answer.contains("id")) continue;
    if (answer.contains("return")) return answer["return"];
    throw Error("QEMU refused '" + command + "': " + answer.dump() + "; try another incident");
  }
  throw Error("QEMU did not answer '" + command + "'; run the demo again");
}

// To the last CPU that this process may use.
void pin_thread(pid_t thread) {
  cpu_set_t cpus;
  if (::sched_getaffinity(0, sizeof cpus, &cpus) != 0) throw_errno("cannot find a CPU for the hog");
  for (size_t cpu = 0; CPU_COUNT(&cpus) > 1; ++cpu) CPU_CLR(cpu, &cpus);
  if (::sched_setaffinity(thread, sizeof cpus, &cpus) != 0) throw_errno("cannot pin the hog and the vCPU");
}

}  // namespace

std::span<const DemoIncident> demo_incidents() {
  static const DemoIncident kIncidents[] = {
      {"disk-limit", "the guest writes to a disk that QEMU limits", HostPart::kLimitDisk, {"virtio_blk"}},
      {"host-hog", "the host's program 'transcode' crowds the vCPU's core", HostPart::kHog},
      {"guest-hog", "the guest's program 'compactor' takes its only CPU"},
      {"lock", "the guest's thread 'backup' sleeps while it holds a lock"},
      {"reclaim", "the guest's program outgrows its memory", HostPart::kNone, {"zram", "lzo-rle"}},
      {"pause", "the VM is paused", HostPart::kPause},
      {.name = "slow-function", .what = "the guest's program calls rebuild_index", .profile = true},
      {"slow-kernel", "the host also runs the OpenCL kernel 'denoise'"},
  };
  return kIncidents;
}

IncidentPlanter::~IncidentPlanter() {
  if (cues_) ::shutdown(cues_.get(), SHUT_RDWR);
  if (answering_.valid()) answering_.wait();
  // A stopped process would not heed the gentler signal that Child sends.
  signal_hogs(SIGKILL);
}

void IncidentPlanter::equip(QemuOptions& options) const {
  // The guest's programs find it in their environment.
  options.kernel_arguments += " DEMO_INCIDENT=" + incident_.name;
  options.ports.emplace_back(kCuePort);
  for (const std::string& socket : {monitor(), control_socket()})
    options.extra.insert(options.extra.end(),
                         {"-qmp", "unix:" + doubled_commas(socket) + ",server=on,wait=off"});
  if (incident_.host_part != HostPart::kLimitDisk) return;
  const std::string disk = folder_ / "disk.img";
  if (!write_file(disk, std::string(kDiskBytes, '\0'))) throw_errno("cannot make the guest's disk");
  options.extra.insert(options.extra.end(),
                       {"-drive", "if=virtio,id=vda,format=raw,file=" + doubled_commas(disk)});
}

void IncidentPlanter::start(const QemuGuest& guest) {
  if (incident_.host_part == HostPart::kLimitDisk) {
    nlohmann::json limits{{"device", "vda"}, {"iops", kDiskRequestsPerSecond}};
    for (const char* unlimited : {"iops_rd", "iops_wr", "bps", "bps_rd", "bps_wr"}) limits[unlimited] = 0;
    ask_qemu(control_socket(), "block_set_io_throttle", limits);
  }
  if (incident_.host_part == HostPart::kHog) start_hogs();
  cues_ = dial_unix(guest.socket_of(kCuePort));
  answering_ = std::async(std::launch::async, [this] { answer_cues(); });
}

void IncidentPlanter::stop() {
  ::shutdown(cues_.get(), SHUT_RDWR);
  answering_.get();
}

void IncidentPlanter::start_hogs() {
  pin_thread(ask_qemu(control_socket(), "query-cpus-fast").at(0).at("thread-id").get<pid_t>());
  // A process is named after the link that it was started by.
  const std::string program = folder_ / "transcode";
  if (::symlink("/bin/sh", program.c_str()) != 0) throw_errno("cannot make the hog");
  // A scheduler may share a CPU among sessions first, so each hog has its own. A helper leads a process
  // group, and cannot begin a session, so setpriv sees to it that the hog ends with us.
  const ChildOptions options{.command = {"setpriv", "--pdeathsig", "KILL", "setsid", program, "-c",
                                         "kill -STOP $$; while :; do :; done"},
                             .helper = false};
  for (int count = 0; count < kHogs; ++count) {
    pin_thread(raw(hogs_.emplace_back(options).pid()));
  }
}

void IncidentPlanter::signal_hogs(int signal) const {
  for (const Child& hog : hogs_) hog.signal(signal);
}

void IncidentPlanter::answer_cues() const {
  try {
    while (const auto cue = next_byte(cues_, -1)) {
      signal_hogs(*cue == kBeginCue ? SIGCONT : SIGSTOP);
      if (incident_.host_part == HostPart::kPause) {
        ask_qemu(control_socket(), "stop");
        std::this_thread::sleep_for(kPauseLength);
        ask_qemu(control_socket(), "cont");
      }
      ::send(cues_.get(), &*cue, 1, MSG_NOSIGNAL);
    }
  } catch (const Error&) {
    // Or the guest would wait for its answer.
    ::shutdown(cues_.get(), SHUT_RDWR);
    throw;
  }
}

}  // namespace hvtrace
