#include "vm/libvirt/qemu_agent.hpp"

#include <libvirt/libvirt-qemu.h>

#include <nlohmann/json.hpp>
#include <thread>

extern "C" {
#include <b64/cencode.h>
}

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/installation.hpp"
#include "vm/libvirt/devices.hpp"
#include "wire/frame.hpp"

namespace hvtrace::libvirt {
namespace {

using Json = nlohmann::json;

constexpr int kCommandPatienceSeconds = 20;
// qemu-guest-agent is slow to parse a long message: eight times this took an emulated guest over 20 s.
constexpr size_t kPieceBytes = size_t{48} << 10;

Json ask(const Domain& domain, const char* command, const Json& arguments) {
  const std::string request = Json{{"execute", command}, {"arguments", arguments}}.dump();
  const std::string answer =
      take(virDomainQemuAgentCommand(domain.get(), request.c_str(), kCommandPatienceSeconds, 0));
  if (answer.empty()) throw Error(std::string(command) + " failed (" + last_error() + ")");
  return Json::parse(answer).at("return");
}

std::string base64(std::string_view bytes) {
  base64_encodestate state;
  base64_init_encodestate(&state);
  std::string text(2 * bytes.size() + 8, '\0');
  const auto body = static_cast<size_t>(
      base64_encode_block(bytes.data(), static_cast<int>(bytes.size()), text.data(), &state));
  text.resize(body + static_cast<size_t>(base64_encode_blockend(&text[body], &state)));
  std::erase(text, '\n');
  return text;
}

// Before anything is copied, so that a refusal leaves nothing behind.
void check_policy(const Domain& domain) {
  for (const Json& command :
       ask(domain, "guest-info", Json::object()).at("supported_commands").get<std::vector<Json>>()) {
    const std::string name = command.at("name");
    const bool needed =
        name.starts_with("guest-exec") || name == "guest-file-open" || name == "guest-file-write";
    if (needed && !command.at("enabled").get<bool>())
      throw Error("the guest's policy disables " + name + " in qemu-guest-agent");
  }
}

int64_t run_script(const Domain& domain, const std::string& script) {
  return ask(domain, "guest-exec", {{"path", "/bin/sh"}, {"arg", {"-c", script}}}).at("pid");
}

// Nothing if it still runs after `patience`.
std::optional<int> exit_code_of(const Domain& domain, int64_t pid, Nanos patience) {
  for (const Nanos deadline = absolute_now() + patience; absolute_now() < deadline;
       std::this_thread::sleep_for(30ms)) {
    const Json status = ask(domain, "guest-exec-status", {{"pid", pid}});
    if (status.at("exited").get<bool>()) return status.value("exitcode", -1);
  }
  return std::nullopt;
}

void copy_in(const Domain& domain, std::string_view content, const std::string& path) {
  const Json handle = ask(domain, "guest-file-open", {{"path", path}, {"mode", "wb"}});
  try {
    for (size_t at = 0; at < content.size(); at += kPieceBytes) {
      ask(domain, "guest-file-write",
          {{"handle", handle}, {"buf-b64", base64(content.substr(at, kPieceBytes))}});
    }
  } catch (const Error&) {
    const std::string close =
        Json{{"execute", "guest-file-close"}, {"arguments", {{"handle", handle}}}}.dump();
    take(virDomainQemuAgentCommand(domain.get(), close.c_str(), kCommandPatienceSeconds, 0));
    throw;
  }
  ask(domain, "guest-file-close", {{"handle", handle}});
}

// The file is made first, for root alone and in a place that allows programs, and its name cannot be guessed.
std::string make_file(const Domain& domain, const std::string& file) {
  for (const char* folder : {"/run/", "/var/tmp/", "/tmp/", "/root/"}) {
    std::string path = folder + file;
    const std::string script =
        "f=" + path +
        "; umask 077; set -C; echo '#!/bin/sh' >$f || exit 1; chmod 700 $f && $f || { rm -f $f; exit 1; }";
    if (exit_code_of(domain, run_script(domain, script), 20s) == 0) return path;
  }
  throw Error(
      "the guest's policy, such as SELinux or noexec mounts, lets qemu-guest-agent run no new program");
}

}  // namespace

TemporaryAgent::TemporaryAgent(Domain domain, bool vsock) : domain_(std::move(domain)) {
  const std::string program = find_program("hvtrace-agent");
  std::string path;
  try {
    if (!Devices::of(domain_).has_qemu_agent) throw Error("it has no channel for qemu-guest-agent");
    check_policy(domain_);
    path = make_file(domain_, "hvtrace-agent-" + std::to_string(wire::random_id()));
    copy_in(domain_, read_file(program).value(), path);
    pid_ = run_script(domain_, "exec " + path + " --temporary" + (vsock ? " --listen vsock" : ""));
    if (const auto code = exit_code_of(domain_, pid_, 200ms)) {
      throw Error("the agent ended at once, with status " + std::to_string(*code));
    }
  } catch (const std::exception& error) {
    try {
      if (!path.empty()) exit_code_of(domain_, run_script(domain_, "rm -f " + path), 2s);
    } catch (const std::exception&) {
      // The first failure is the one to tell.
    }
    throw Error(std::string("cannot install the agent: ") + error.what() + "; copy " + program +
                " into the guest by hand, and run `hvtrace-agent --install` there as root");
  }
}

TemporaryAgent::~TemporaryAgent() {
  try {
    exit_code_of(domain_, pid_, 3s);
  } catch (const std::exception&) {
    // The guest has gone, and the agent with it.
  }
}

}  // namespace hvtrace::libvirt
