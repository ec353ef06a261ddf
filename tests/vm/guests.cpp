#include "vm/guests.hpp"

#include <fcntl.h>
#include <poll.h>

#include <array>
#include <filesystem>
#include <thread>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/unix_socket.hpp"

namespace hvtrace::test {
namespace {

// Sends `request`, and reads until `done` holds for the answer.
std::string converse(const std::string& socket, const std::string& request, Nanos limit,
                     const std::function<bool(const std::string&)>& done) {
  const Fd stream = connect_unix(socket, SOCK_STREAM);
  std::string answer;
  if (!stream || ::send(stream.get(), request.data(), request.size(), MSG_NOSIGNAL) < 0) return answer;
  for (const Nanos deadline = absolute_now() + limit; !done(answer) && absolute_now() < deadline;) {
    pollfd ready{stream.get(), POLLIN, 0};
    std::array<char, 4096> buffer;
    if (::poll(&ready, 1, 50) <= 0) continue;
    const ssize_t got = ::read(stream.get(), buffer.data(), buffer.size());
    if (got <= 0) break;
    answer.append(buffer.data(), static_cast<size_t>(got));
  }
  return answer;
}

QemuOptions with_test_devices(QemuOptions options, const TempFolder& monitors) {
  options.ports.insert(options.ports.end(), {"shell", kDemoPort});
  for (const char* monitor : {"test", "hvtrace"}) {
    options.extra = options.extra + Words{"-qmp", "unix:" + monitors / monitor + ",server=on,wait=off"};
  }
  return options;
}

// As arguments for build-guest.
Words rig_parts() {
  Words parts{"--kernel", "linux-image-amd64",
              "--file",   guest_script("enter-rig") + "=/bin/enter-rig",
              "--file",   guest_script("watchdog") + "=/services/watchdog"};
  for (const char* module : {"9p", "9pnet_virtio", "overlay", "kvm_amd", "vhost_vsock", "i6300esb"})
    parts = parts + Words{"--module", module};
  return parts;
}

}  // namespace

std::string guest_script(const std::string& name) { return HVTRACE_GUEST_SCRIPTS "/" + name; }

GuestImage test_image(const TempFolder& folder, const Words& more) {
  return {folder.path(), Words{"--file", guest_script("shell") + "=/services/shell", "--file",
                               built("lib/hvtrace/demo-client") + "=/services/demo-client", "--file",
                               built("tests/traced-app-static") + "=/bin/traced-app"} +
                             more};
}

Words prepare_database(const std::string& disk) {
  const std::filesystem::path programs = kPostgresPrograms;
  const Finished made = run({guest_script("make-database"), programs, disk});
  if (made.status != 0) throw Error("cannot make pgbench's database; install postgresql: " + made.errors);
  Words needs{
      "--module", "virtio_blk",     "--module", "ext4",
      "--module", "crc32c_generic", "--file",   guest_script("start-database") + "=/bin/start-database"};
  const auto shared_files = "/usr/share/postgresql" / programs.parent_path().filename();
  for (const auto& file :
       {programs / "postgres", programs / "pgbench", shared_files / "timezonesets/Default"})
    needs = needs + Words{"--file", file.string() + "=" + file.string()};
  return needs;
}

Finished run_in_guest(const std::string& socket, const std::string& line, Nanos limit) {
  const std::string tag = std::to_string(absolute_now().count());
  const auto answered = [&](const std::string& text) { return text.ends_with(" " + tag + ">>\n"); };
  const std::string answer = converse(socket, tag + " " + line + "\n", limit, answered);
  if (!answered(answer)) return {-1, answer, "no answer"};
  // Answers to earlier lines, which were given up on, may come first.
  const size_t status = answer.rfind("<<");
  const size_t earlier = answer.rfind(">>\n", status);
  const size_t start = earlier == std::string::npos ? 0 : earlier + 3;
  return {std::stoi(answer.substr(status + 2)), answer.substr(start, status - start), ""};
}

TestGuest::TestGuest(const GuestImage& image, QemuOptions options)
    : qemu(image, with_test_devices(std::move(options), monitors)) {}

std::string TestGuest::qmp(const std::string& command, const std::string& arguments) const {
  const std::string request = R"({"execute":"qmp_capabilities"}{"execute":")" + command +
                              R"(","arguments":)" + arguments + R"(,"id":"mine"})";
  return converse(monitors / "test", request, 30s,
                  [](auto& text) { return text.find("mine") != std::string::npos; });
}

std::string TestGuest::address(const std::string& name, bool with_monitor) const {
  return name + "=unix:" + qemu.agent_socket() + (with_monitor ? ",qmp=" + monitors / "hvtrace" : "");
}

std::string TestGuest::server(int count, int first_id, Nanos pause) const {
  return built("lib/hvtrace/demo-server") + " " + qemu.socket_of(kDemoPort) + " " + std::to_string(count) +
         " " + std::to_string(first_id) + " " + std::to_string(pause / 1us);
}

void TestGuest::start_agent(const std::string& command) const {
  shell(
      "read old </tmp/agent && rm /tmp/agent && kill $old && while [ -e /proc/$old/exe ]; do usleep 100000; "
      "done");
  if (command.empty()) return;
  shell("rm -f /run/hvtrace/*.sock; " + command +
        " >/dev/null 2>&1 & echo $! >/tmp/agent; "
        "until [ -S /run/hvtrace/*.sock ]; do usleep 50000; done");
}

void TestGuest::suspend_for(Nanos time) const {
  shell("(echo mem >/sys/power/state) >/dev/null 2>&1 &", 5s);
  eventually([&] { return qmp("query-status").find("suspended") != std::string::npos; });
  std::this_thread::sleep_for(time);
  qmp("system_wakeup");
}

Rig::Rig(const RigOptions& options)
    : guest_(test_image(folder_, rig_parts() + options.image),
             {.cpus = 2,
              .memory_mib = 3072,
              .kernel_arguments = "hvtrace.rig oops=panic softlockup_panic=1",
              .extra = Words{"-no-reboot", "-cpu", "max", "-device", "i6300esb", "-action",
                             "watchdog=poweroff", "-virtfs",
                             "local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap"} +
                       options.qemu,
              .accelerator = Accelerator::kEmulation}) {}

Finished in_a_rig(const std::string& job, const std::function<Finished(const Rig&)>& attempt,
                  const std::function<bool(const std::string&)>& check_failed, const RigOptions& options) {
  constexpr int kAttempts = 3;
  for (int count = 1;; ++count) {
    Rig rig(options);
    Finished finished = attempt(rig);
    if (finished.status == 0) return finished;
    const bool crashed = rig.has_crashed();
    finished.errors = rig.guest().qemu.console();
    if (!crashed) return finished;
    const std::string notice = "*** THE RIG CRASHED in " + job + ", in attempt " + std::to_string(count) +
                               " of " + std::to_string(kAttempts) + ". Its console:\n" + finished.errors +
                               "\n";
    std::fputs(notice.c_str(), stderr);
    // ctest shows the output of failed tests only.
    const Fd log(::open(built("rig-crashes.log").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644));
    write_all(log.get(), notice);
    if (count == kAttempts || (check_failed && check_failed(finished.errors))) return finished;
  }
}

bool inside_rig() { return read_line("/proc/cmdline").find(" hvtrace.rig") != std::string::npos; }

}  // namespace hvtrace::test
