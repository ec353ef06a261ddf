#include "install.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "wire/messages.hpp"

namespace hvtrace::agent {
namespace {

constexpr const char* kProgram = "/usr/local/bin/hvtrace-agent";
#include "service_files.inc"
static_assert(kRule.find(wire::kAgentPortName) != std::string_view::npos);

// By renaming, which also replaces a program that is running. `shown` is the path as the user knows it.
void replace_file(const std::string& path, const std::string& shown, std::string_view content, mode_t mode) {
  std::error_code seen_below;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), seen_below);
  const std::string draft = path + ".new";
  if (!write_file(draft, content) || ::chmod(draft.c_str(), mode) != 0 ||
      ::rename(draft.c_str(), path.c_str()) != 0) {
    throw_errno("cannot write '" + shown + "'", "run as root");
  }
  inform("wrote " + shown);
}

}  // namespace

void install(const std::string& root, bool vsock) {
  const auto self = read_file("/proc/self/exe");
  if (!self) throw_errno("cannot read this program");
  // A guest's links must not lead the host's root out of that guest's files.
  const bool confined = !root.empty() && ::geteuid() == 0;
  std::error_code seen_below;
  if (confined) std::filesystem::create_directories(root, seen_below);
  if (confined && (::chroot(root.c_str()) != 0 || ::chdir("/") != 0))
    throw_errno("cannot enter '" + root + "'", "check --root");
  const auto put = [&](const std::string& path, std::string_view content, mode_t mode) {
    replace_file(confined ? path : root + path, root + path, content, mode);
  };
  put(kProgram, *self, 0755);
  constexpr std::string_view kCommand = "ExecStart=hvtrace-agent";
  std::string unit(kUnit);
  unit.replace(unit.find(kCommand), kCommand.size(),
               std::string("ExecStart=") + kProgram + (vsock ? " --listen serial --listen vsock" : ""));
  put("/etc/systemd/system/hvtrace-agent.service", unit, 0644);
  put("/etc/udev/rules.d/99-hvtrace-agent.rules", kRule, 0644);
  inform(std::string("now run: systemctl daemon-reload && udevadm control --reload && systemctl ") +
         (vsock ? "enable --now" : "start") + " hvtrace-agent");
}

}  // namespace hvtrace::agent
