#include "recorder/dsp_helpers.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/installation.hpp"
#include "base/output_file.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace {
namespace {

constexpr Nanos kHelperPatience = 10s;

std::vector<std::vector<std::string>> commands_of(const DspConfig& config) {
  std::vector<std::vector<std::string>> commands;
  commands.reserve(config.rings.size() + config.logs.size());
  for (const std::string& ring : config.rings)
    commands.push_back({find_program("hvtrace-dsp"), "--dsp", ring});
  for (const std::string& log : config.logs)
    commands.push_back({find_program("hvtrace-dsp"), "--dsp-log", log});
  return commands;
}

std::string first_message(std::string_view printed) {
  constexpr std::string_view kPrefix = "hvtrace-dsp: ";
  if (printed.starts_with(kPrefix)) printed.remove_prefix(kPrefix.size());
  return std::string(printed.substr(0, printed.find('\n')));
}

}  // namespace

void check(const DspConfig& config) {
  for (std::vector<std::string>& command : commands_of(config)) {
    command.emplace_back("--check");
    const Finished checked = run_and_capture({.command = command}, kHelperPatience);
    const std::string problem = command[1] + ": " + first_message(checked.errors);
    if (checked.status == 2) throw UsageError(problem);
    if (checked.status != 0) throw Error(problem);
  }
}

void protect_inputs(const DspConfig& config, const std::string& output) {
  // An argument begins with its path.
  const auto is_output = [&](const std::string& input) {
    return same_file(input.substr(0, input.find_first_of(",@")), output);
  };
  if (std::ranges::any_of(config.rings, is_output) || std::ranges::any_of(config.logs, is_output))
    throw UsageError("'" + output + "' is the input; give the output another name");
}

bool DspHelpers::Helper::relay() {
  std::array<char, 4096> bytes{};
  const ssize_t count = ::read(output.get(), bytes.data(), bytes.size());
  if (count <= 0) return count < 0 && errno == EAGAIN;
  partial_line.append(bytes.data(), static_cast<size_t>(count));
  for (size_t end = 0; (end = partial_line.find('\n')) != std::string::npos; partial_line.erase(0, end + 1)) {
    if (const std::string message = first_message(partial_line); message == "ready") {
      ready = true;
    } else {
      inform(message);
    }
  }
  return true;
}

DspHelpers::DspHelpers(EventLoop& loop, const DspConfig& config, const std::string& source_socket)
    : loop_(loop) {
  for (const std::vector<std::string>& command : commands_of(config)) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe");
    Helper& helper = helpers_.emplace_back();
    helper.subject = command.back();
    helper.output.reset(ends[0]);
    const Fd theirs{ends[1]};
    helper.process.emplace(
        ChildOptions{.command = command,
                     .environment = {std::string(local::kSocketVariable) + "=" + source_socket},
                     .output = theirs.get(),
                     .errors = theirs.get()});
    helper.watch = loop.on_readable(helper.output.get(), [&helper] {
      if (!helper.relay()) helper.watch.reset();
    });
  }
}

Task<> DspHelpers::await_ready() {
  for (const Helper& helper : helpers_) {
    co_await loop_.until([&] { return helper.ready || !helper.watch; }, kHelperPatience);
    if (!helper.ready) throw Error("hvtrace-dsp did not start on '" + helper.subject + "'");
  }
}

void DspHelpers::finish() {
  for (Helper& helper : helpers_) {
    helper.watch.reset();
    if (helper.process && helper.process->wait(0ns)) warn("'" + helper.subject + "' was not read to the end");
    helper.process.reset();
    while (helper.relay()) {
    }
  }
}

}  // namespace hvtrace
